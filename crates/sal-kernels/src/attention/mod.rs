//! One attention op for encoders, decoders and cross-attention.
//!
//! Tokens are packed with no padding, and a [`Layout`] says which keys each query sees. Up to two
//! learned [`Bias`] tables are looked up inside the op. It is tiled with an online softmax, and
//! never stores scores, masks or a dense bias, so its memory is linear in the tokens.

mod bias;
mod cpu;
mod cuda;
mod layout;
mod reference;

use candle_core::{Result, Tensor, bail};

pub use bias::{Bias, Buckets, Codes};
pub use layout::{Layout, Span};

use crate::backend::{Backend, Kind};
use crate::check;
use crate::dropout::{Dropout, Places};

/// The most bias tables that one attention op adds.
pub const MAX_BIASES: usize = 2;

/// Queries, keys and values, side by side as the projections produce them. Each part is
/// `heads * head_width` columns wide, a head at a time.
#[derive(Clone, Debug)]
pub enum Inputs {
    /// `[tokens, 3 * width]`, for self-attention.
    Fused(Tensor),
    /// For cross-attention and cached decoding.
    Split {
        /// `[queries, width]`.
        queries: Tensor,
        /// `[keys, 2 * width]`. For decoding, it may be a [`Backend::cache`].
        keys_values: Tensor,
    },
}

impl Inputs {
    /// A `[queries, width]` view.
    pub fn queries(&self) -> Result<Tensor> {
        match self {
            Self::Fused(all) => all.detach().narrow(1, 0, all.dim(1)? / 3),
            Self::Split { queries, .. } => Ok(queries.detach()),
        }
    }

    /// A `[keys, 2 * width]` view.
    pub fn keys_values(&self) -> Result<Tensor> {
        match self {
            Self::Fused(all) => all.detach().narrow(1, all.dim(1)? / 3, all.dim(1)? - all.dim(1)? / 3),
            Self::Split { keys_values, .. } => Ok(keys_values.detach()),
        }
    }
}

/// What [`Attention::forward`] gives.
#[derive(Clone, Debug)]
pub struct Output {
    /// `[queries, width]`.
    pub values: Tensor,
    /// The log of each softmax's denominator: `[heads, queries]`, f32.
    pub log_sums: Tensor,
}

/// What [`Attention::backward`] gives.
#[derive(Clone, Debug)]
pub struct Gradients {
    /// In the same form as the inputs.
    pub inputs: Inputs,
    /// One for each bias, shaped as its table.
    pub tables: Vec<Tensor>,
}

/// `dropout(softmax(scale * q k^T + biases)) v`, for each head.
#[derive(Clone, Debug)]
pub struct Attention {
    /// Which keys each query sees.
    pub layout: Layout,
    /// The number of heads.
    pub heads: usize,
    /// Multiplies the products of queries and keys, but not the biases.
    pub scale: f32,
    /// At most [`MAX_BIASES`].
    pub biases: Vec<Bias>,
    /// Dropout on the attention weights: the mask over the queries' places, and the keys' places.
    pub dropout: Option<(Dropout, Places)>,
}

impl Attention {
    /// With scale 1, as in T5, and no bias or dropout.
    pub fn new(layout: Layout, heads: usize) -> Self {
        Self { layout, heads, scale: 1.0, biases: Vec::new(), dropout: None }
    }

    /// Attends.
    pub fn forward(&self, backend: &Backend, inputs: &Inputs) -> Result<Output> {
        self.check(inputs)?;
        match &backend.kind {
            Kind::Cpu(isa) => cpu::forward(*isa, self, inputs),
            Kind::Cuda(gpu) => cuda::forward(gpu, self, inputs),
            Kind::Reference => reference::forward(self, inputs),
        }
    }

    /// The gradients of the inputs and tables, from `d_values`, that of `output.values`.
    pub fn backward(
        &self,
        backend: &Backend,
        inputs: &Inputs,
        output: &Output,
        d_values: &Tensor,
    ) -> Result<Gradients> {
        let shape = [self.layout.queries(), self.check(inputs)?];
        check::shape("attention's output", &output.values, &shape)?;
        check::shape("attention's output gradient", d_values, &shape)?;
        check::shape("attention's log sums", &output.log_sums, &[self.heads, shape[0]])?;
        match &backend.kind {
            Kind::Cpu(isa) => cpu::backward(*isa, self, inputs, output, d_values),
            Kind::Cuda(gpu) => cuda::backward(gpu, self, inputs, output, d_values),
            Kind::Reference => reference::backward(self, inputs, &d_values.detach()),
        }
    }

    /// Returns the width.
    fn check(&self, inputs: &Inputs) -> Result<usize> {
        let (queries, keys) = (self.layout.queries(), self.layout.keys());
        let (_, width) = check::matrix("attention's queries", &inputs.queries()?)?;
        check::shape("attention's queries", &inputs.queries()?, &[queries, width])?;
        check::shape("attention's keys and values", &inputs.keys_values()?, &[keys, 2 * width])?;
        if !width.is_multiple_of(self.heads) {
            bail!("a width of {width} does not divide among {} heads", self.heads);
        }
        if !(self.scale > 0.0 && self.scale.is_finite()) {
            bail!("attention's scale must be a positive number, not {}", self.scale);
        }
        if self.biases.len() > MAX_BIASES {
            bail!("attention takes at most {MAX_BIASES} biases, not {}", self.biases.len());
        }
        self.biases.iter().try_for_each(|bias| bias.check(self.heads, queries, keys))?;
        if let Some((dropout, places)) = &self.dropout {
            Dropout::check(Some(dropout), queries)?;
            if places.words().len() != keys {
                bail!("dropout has {} places for {keys} keys", places.words().len());
            }
        }
        Ok(width)
    }
}
