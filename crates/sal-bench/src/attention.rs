//! Encoder self-attention with T5's table and SCP's.

use std::path::Path;

use anyhow::{Context, Result};
use candle_core::Tensor;
use sal_kernels::attention::{Attention, Bias, Inputs, Layout};
use sal_kernels::dropout::{Dropout, Places};
use sal_kernels::{Backend, Key};
use sal_t5::T5Config;

use crate::Workload;
use crate::batches::{bias_tensors, random_cells};
use crate::workload::write_case;

const HEAD_WIDTH: usize = 64;

/// Attention over sequences of one length. Of every 645 tokens, 350 have a random cell.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct AttentionSpec {
    /// Sequences.
    #[arg(long, default_value_t = Self::default().batch)]
    pub batch: usize,
    /// Heads of width 64.
    #[arg(long, default_value_t = Self::default().heads)]
    pub heads: usize,
    /// Tokens in each sequence.
    #[arg(long, default_value_t = Self::default().length)]
    pub length: usize,
    /// The dropout rate.
    #[arg(long, default_value_t = Self::default().dropout)]
    pub dropout: f32,
    /// Leave out the backward pass.
    #[arg(long)]
    pub forward_only: bool,
}

impl Default for AttentionSpec {
    fn default() -> Self {
        Self { batch: 2, heads: 12, length: 645, dropout: 0.0, forward_only: false }
    }
}

struct Work {
    spec: AttentionSpec,
    backend: Backend,
    op: Attention,
    qkv: Tensor,
    d_values: Tensor,
}

impl AttentionSpec {
    /// Draws the inputs and both tables.
    pub fn build(self, backend: &Backend) -> Result<Box<dyn Workload>> {
        crate::batches::check_size(self.batch, self.length, self.heads * HEAD_WIDTH)?;
        let (key, device) = (Key::new(0), backend.device());
        let (lengths, tokens, width) =
            (vec![self.length; self.batch], self.batch * self.length, self.heads * HEAD_WIDTH);
        let relative =
            T5Config::default().architecture()?.encoder.relative_bias.context("T5 has a relative bias")?;
        let positions = (0..tokens).map(|token| (token % self.length) as i32).collect();
        let line = Bias::within(
            key.named("line").normal((32, self.heads), 1.0, device)?,
            relative.buckets,
            positions,
        );
        let places = Places::new((0..).zip(lengths.iter().copied()));
        let op = Attention {
            biases: vec![line, random_cells(&lengths, self.heads, device)?],
            dropout: Dropout::new(self.dropout, key, &places)?.map(|dropout| (dropout, places)),
            ..Attention::new(Layout::within(&lengths, false)?, self.heads)
        };
        // At this scale the products of queries and keys have unit variance.
        let qkv = key.named("qkv").normal((tokens, 3 * width), (HEAD_WIDTH as f32).powf(-0.25), device)?;
        let d_values = key.named("d_values").normal((tokens, width), 1.0, device)?;
        let (qkv, d_values) = (qkv.to_dtype(backend.dtype())?, d_values.to_dtype(backend.dtype())?);
        Ok(Box::new(Work { spec: self, backend: backend.clone(), op, qkv, d_values }))
    }
}

impl Workload for Work {
    fn run(&mut self) -> Result<()> {
        let inputs = Inputs::Fused(self.qkv.clone());
        let output = self.op.forward(&self.backend, &inputs)?;
        if !self.spec.forward_only {
            self.op.backward(&self.backend, &inputs, &output, &self.d_values)?;
        }
        Ok(())
    }

    fn export(&mut self, dir: &Path) -> Result<()> {
        let (op, inputs) = (Attention { dropout: None, ..self.op.clone() }, Inputs::Fused(self.qkv.clone()));
        let output = op.forward(&self.backend, &inputs)?;
        let grads = op.backward(&self.backend, &inputs, &output, &self.d_values)?;
        let by_head =
            |x: &Tensor| x.reshape((self.spec.batch, self.spec.length, (), self.spec.heads, HEAD_WIDTH));
        let d_qkv = Tensor::cat(&[grads.inputs.queries()?, grads.inputs.keys_values()?], 1)?;
        let mut tensors = Vec::new();
        for (name, x) in
            [("qkv", &self.qkv), ("d_values", &self.d_values), ("values", &output.values), ("d_qkv", &d_qkv)]
        {
            tensors.push((name.to_owned(), by_head(x)?));
        }
        for ((name, bias), gradient) in ["line", "cell"].into_iter().zip(&op.biases).zip(grads.tables) {
            tensors.extend(bias_tensors(name, bias)?);
            tensors.push((format!("{name}.gradient"), gradient));
        }
        write_case(dir, tensors)
    }
}
