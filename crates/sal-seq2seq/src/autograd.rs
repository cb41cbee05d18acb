//! A whole model as one node of candle's autograd.

use std::sync::Mutex;

use candle_core::{Result, Tensor, bail};
use sal_kernels::rows::Indices;
use sal_kernels::{Grads, track};

use crate::{Model, Noise, Source, Target};

impl Model {
    /// [`embed`](Self::embed), with a gradient that `backward()` sends to the flat weights.
    pub fn embeddings(&self, ids: &Indices) -> Result<Tensor> {
        ids.gather_tracked(self.backend(), &self.architecture().embedding.view(self.params().flat()?)?)
    }

    /// [`forward`](Self::forward)'s logits, as a tensor that candle can differentiate. `backward()`
    /// reaches the source's embeddings, its bias table and [`Params::flat`](sal_kernels::Params::flat),
    /// which any candle optimiser takes. It can be called once for each call of this.
    pub fn logits(&self, source: &Source, target: &Target, noise: Option<&Noise>) -> Result<Tensor> {
        let (logits, tape) = self.forward(source, target, noise)?;
        let (model, tape) = (self.clone(), Mutex::new(Some(tape)));
        let table = source.bias.as_ref().map_or(&source.embeddings, |bias| &bias.table);
        track([&source.embeddings, table, self.params().flat()?], &logits, move |d_logits| {
            let Some(tape) = tape.lock().ok().and_then(|mut tape| tape.take()) else {
                bail!("backward() already went through these logits, and freed what it needs")
            };
            let mut grads = Grads::zeros(model.params())?;
            let source = model.backward(tape, d_logits, &mut grads)?;
            Ok([Some(source.embeddings), source.bias_table, Some(grads.flat().clone())])
        })
    }
}
