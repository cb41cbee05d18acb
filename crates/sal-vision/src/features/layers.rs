//! The transformer layers that DETR and ViT share.

use candle_core::Tensor;
use sal_kernels::Backend;
use sal_kernels::activation::{self, Function};
use sal_kernels::attention::{self, Inputs, Layout, Span};
use sal_kernels::conv::{Activation, Conv, Geometry};
use sal_kernels::norm::Norm;

use super::checkpoint::Checkpoint;
use crate::Result;

/// The same stride and padding along both axes.
pub(super) fn geometry(stride: usize, padding: usize) -> Geometry {
    Geometry { stride: (stride, stride), padding: (padding, padding), groups: 1 }
}

/// A convolution with a bias, whose steps do not overlap. `shape` is `[outputs, inputs, side, side]`, or
/// `[outputs, inputs]` for a linear layer.
pub(super) fn projection(
    checkpoint: &mut Checkpoint,
    name: &str,
    shape: &[usize],
    activation: Activation,
) -> Result<Conv> {
    let side = shape.get(2).copied().unwrap_or(1);
    let weight = checkpoint.tensor(&format!("{name}.weight"), shape)?;
    let weight = weight.reshape((shape[0], shape[1], side, side))?;
    let bias = checkpoint.tensor(&format!("{name}.bias"), &shape[..1])?;
    Ok(Conv::new(&checkpoint.backend, &weight, Some(&bias), geometry(side, 0), activation)?)
}

pub(super) fn layer_norm(
    checkpoint: &mut Checkpoint,
    name: &str,
    width: usize,
    epsilon: f32,
) -> Result<Norm> {
    let weight = checkpoint.tensor(&format!("{name}.weight"), &[width])?;
    Ok(Norm { weight, bias: Some(checkpoint.tensor(&format!("{name}.bias"), &[width])?), epsilon })
}

/// A linear layer as a 1 x 1 convolution, which packs its weight once, and applies the bias, the residual
/// and the activation as it writes.
pub(super) struct Linear(Conv);

impl Linear {
    /// `shape` is `[outputs, inputs]`.
    pub fn load(checkpoint: &mut Checkpoint, name: &str, shape: [usize; 2], relu: bool) -> Result<Self> {
        projection(checkpoint, name, &shape, if relu { Activation::Relu } else { Activation::None }).map(Self)
    }

    pub fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let tokens = x.dim(0)?;
        let as_row = |x: &Tensor| x.reshape((1, 1, tokens, ()));
        let residual = residual.map(as_row).transpose()?;
        Ok(self.0.forward(&as_row(x)?, residual.as_ref())?.reshape((tokens, ()))?)
    }
}

/// Every query attends to every key.
pub(super) struct Attention {
    /// For queries, keys, values and the output.
    projections: [Linear; 4],
    heads: usize,
}

impl Attention {
    /// `parts` are the names, under `name`, of the layers for queries, keys, values and the output.
    pub fn load(
        checkpoint: &mut Checkpoint,
        name: &str,
        parts: [&str; 4],
        width: usize,
        heads: usize,
    ) -> Result<Self> {
        if heads == 0 || !width.is_multiple_of(heads) {
            return Err(
                checkpoint.error(format!("has {heads} heads, which do not divide its width of {width}"))
            );
        }
        let [queries, keys, values, output] =
            parts.map(|part| Linear::load(checkpoint, &format!("{name}.{part}"), [width, width], false));
        Ok(Self { projections: [queries?, keys?, values?, output?], heads })
    }

    /// `residual` plus the attention's output. Queries, keys and values each have their own input, since
    /// DETR adds positions to only the first two.
    pub fn forward(
        &self,
        backend: &Backend,
        [queries, keys, values]: [&Tensor; 3],
        residual: &Tensor,
    ) -> Result<Tensor> {
        let [to_queries, to_keys, to_values, output] = &self.projections;
        let ((rows, width), key_rows) = (queries.dims2()?, keys.dim(0)?);
        let layout = Layout::new(vec![Span::new(0..rows, 0..key_rows)], key_rows, false)?;
        let scale = ((width / self.heads) as f32).sqrt().recip();
        let inputs = Inputs::Split {
            queries: to_queries.forward(queries, None)?,
            keys_values: Tensor::cat(&[to_keys.forward(keys, None)?, to_values.forward(values, None)?], 1)?,
        };
        let op = attention::Attention { scale, ..attention::Attention::new(layout, self.heads) };
        output.forward(&op.forward(backend, &inputs)?.values, Some(residual))
    }
}

/// Two linear layers around an activation.
pub(super) struct FeedForward {
    input: Linear,
    /// `None` for ReLU, which the input layer applies.
    activation: Option<activation::Activation>,
    output: Linear,
}

impl FeedForward {
    /// `parts` are the names of the two layers under `name`.
    pub fn load(
        checkpoint: &mut Checkpoint,
        name: &str,
        [input, output]: [&str; 2],
        [width, inner]: [usize; 2],
        function: Function,
    ) -> Result<Self> {
        let relu = function == Function::Relu;
        Ok(Self {
            input: Linear::load(checkpoint, &format!("{name}.{input}"), [inner, width], relu)?,
            activation: (!relu).then_some(activation::Activation { function, gated: false }),
            output: Linear::load(checkpoint, &format!("{name}.{output}"), [width, inner], false)?,
        })
    }

    /// `residual` plus the layers' output.
    pub fn forward(&self, backend: &Backend, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        let mut inner = self.input.forward(x, None)?;
        if let Some(activation) = self.activation {
            inner = activation.forward(backend, &inner, None)?;
        }
        self.output.forward(&inner, Some(residual))
    }
}
