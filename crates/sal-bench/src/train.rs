//! Whole training steps: forward, loss, backward, clipping and Adam.

use std::path::Path;

use anyhow::Result;
use candle_core::Tensor;
use sal_kernels::adam::gradient_norm;
use sal_kernels::loss::Loss;
use sal_kernels::{Backend, Grads, Key};
use sal_seq2seq::{DropoutRates, Model, Noise, Target};
use sal_train::{Optimizer, Parameter, Recipe};

use crate::batches::{self, Batch};
use crate::{ModelSpec, Workload};

/// Training steps with cross-entropy.
#[derive(Clone, Debug, clap::Args)]
pub struct TrainSpec {
    /// The model and its batches.
    #[command(flatten)]
    pub model: ModelSpec,
    /// The dropout rate.
    #[arg(long, default_value_t = 0.1)]
    pub dropout: f32,
    /// Compute activations again in the backward pass, as train.recompute does.
    #[arg(long)]
    pub recompute: bool,
}

struct Work {
    model: Model,
    batches: Vec<Batch>,
    grads: Grads,
    optimizer: Optimizer,
    rates: DropoutRates,
    key: Key,
}

impl TrainSpec {
    /// Makes the model, its batches and its optimiser.
    pub fn build(&self, backend: &Backend) -> Result<Box<dyn Workload>> {
        let (model, batches) = self.model.build(backend)?;
        let grads = Grads::zeros(model.params())?;
        let optimizer =
            Optimizer::new(&[Parameter::flat("model", model.params(), &grads)], &Recipe::default(), backend)?;
        Ok(Box::new(Work {
            model: model.with_recomputation(self.recompute),
            batches,
            grads,
            optimizer,
            rates: DropoutRates::all(self.dropout),
            key: Key::new(0),
        }))
    }
}

/// Adds a batch's gradients, and returns its loss.
fn accumulate(model: &Model, batch: &Batch, noise: Option<&Noise>, grads: &mut Grads) -> Result<Tensor> {
    let target = Target::new(batch.labels.clone());
    let (logits, tape) = model.forward(&batch.source(model)?, &target, noise)?;
    let (loss, d_logits) =
        Loss::CrossEntropy { smoothing: 0.0 }.mean(model.backend(), &logits, &target.one_hot())?;
    drop(logits);
    let found = model.backward(tape, &d_logits, grads)?;
    model.embed_backward(batch.inputs.ids(), &found.embeddings, grads)?;
    Ok(loss)
}

impl Workload for Work {
    fn run(&mut self) -> Result<()> {
        for batch in &self.batches {
            self.key = self.key.fold(0);
            let examples = (0..batch.inputs.lengths().len() as u64).collect();
            accumulate(
                &self.model,
                batch,
                Some(&Noise { key: self.key, examples, rates: self.rates }),
                &mut self.grads,
            )?;
            self.optimizer.step()?;
        }
        Ok(())
    }

    fn export(&mut self, dir: &Path) -> Result<()> {
        let loss = accumulate(&self.model, &self.batches[0], None, &mut self.grads)?;
        let norm = gradient_norm(self.model.backend(), &[self.grads.flat()])?;
        self.grads.flat().zero_set()?;
        batches::export(
            dir,
            &self.model,
            &self.batches,
            vec![("loss".into(), loss), ("gradient_norm".into(), norm)],
        )
    }
}
