//! One residual step of a stack.

use candle_core::{Result, Tensor, bail};
use sal_kernels::activation::Activation;
use sal_kernels::attention::{Attention, Inputs, Output};
use sal_kernels::dropout::{self, Dropout};
use sal_kernels::{Grads, Params};

use super::{Linear, Norm, Scope, StackGrads};

/// `x + dropout(output(core(input(norm(x)))))`.
#[derive(Clone, Debug)]
pub struct SubLayer {
    /// Applied first.
    pub norm: Norm,
    /// Gives the core its input.
    pub input: Linear,
    /// What happens between the two linear layers.
    pub core: Core,
    /// Back to the model's width.
    pub output: Linear,
}

/// What makes a sub-layer attention or feed-forward.
#[derive(Clone, Debug)]
pub enum Core {
    /// The input layer gives queries, keys and values.
    SelfAttention,
    /// The input layer gives queries, and this one gives keys and values from the encoder's output.
    CrossAttention(Linear),
    /// A feed-forward layer's activation.
    FeedForward(Activation),
}

/// What the backward pass needs. The norm's and the activation's outputs are cheaper to compute
/// again than to keep.
pub(crate) struct Saved {
    x: Tensor,
    core: SavedCore,
    dropout: Option<Dropout>,
}

enum SavedCore {
    Attention(Attention, Inputs, Output),
    FeedForward(Activation, Tensor, Option<Dropout>),
}

impl SubLayer {
    /// Runs the layers around `core`, which gets the input layer's output.
    pub(crate) fn around<T>(
        &self,
        params: &Params,
        x: &Tensor,
        dropout: Option<&Dropout>,
        core: impl FnOnce(Tensor) -> Result<(Tensor, T)>,
    ) -> Result<(Tensor, T)> {
        let projected = self.input.forward(params, &self.norm.forward(params, x)?)?;
        let (inner, saved) = core(projected)?;
        Ok((dropout::add(params.backend(), x, &self.output.forward(params, &inner)?, dropout)?, saved))
    }

    /// `index` is the sub-layer's place in its stack.
    pub(crate) fn forward(
        &self,
        params: &Params,
        scope: &Scope,
        index: usize,
        x: Tensor,
    ) -> Result<(Tensor, Saved)> {
        let backend = params.backend();
        let attend = |op: Attention, inputs| {
            let output = op.forward(backend, &inputs)?;
            Ok((output.values.clone(), SavedCore::Attention(op, inputs, output)))
        };
        let dropout = scope.dropout(index, "residual", |rates| rates.residual)?;
        let (y, core) = self.around(params, &x, dropout.as_ref(), |projected| match &self.core {
            Core::SelfAttention => attend(scope.self_attention(index)?, Inputs::Fused(projected)),
            Core::CrossAttention(keys_values) => {
                let (op, memory) = scope.cross_attention(index)?;
                attend(
                    op,
                    Inputs::Split { queries: projected, keys_values: keys_values.forward(params, memory)? },
                )
            }
            Core::FeedForward(activation) => {
                let dropout = scope.dropout(index, "core", |rates| rates.activation)?;
                let inner = activation.forward(backend, &projected, dropout.as_ref())?;
                let kept = if activation.output_suffices() { inner.clone() } else { projected };
                Ok((inner, SavedCore::FeedForward(*activation, kept, dropout)))
            }
        })?;
        Ok((y, Saved { x, core, dropout }))
    }

    /// Returns the gradient of `x`.
    pub(crate) fn backward(
        &self,
        params: &Params,
        saved: Saved,
        dy: &Tensor,
        grads: &mut Grads,
        shared: &mut StackGrads,
    ) -> Result<Tensor> {
        let backend = params.backend();
        let d_output = dropout::apply(backend, dy, saved.dropout.as_ref(), 1.0, backend.dtype())?;
        let d_inner = self.output.input_gradient(params, &d_output)?;
        let (d_projected, inner) = match saved.core {
            SavedCore::FeedForward(activation, kept, dropout) => {
                let d_projected = activation.backward(backend, &kept, &d_inner, dropout.as_ref())?;
                match activation.output_suffices() {
                    true => (d_projected, kept),
                    false => (d_projected, activation.forward(backend, &kept, dropout.as_ref())?),
                }
            }
            SavedCore::Attention(op, inputs, output) => {
                let found = op.backward(backend, &inputs, &output, &d_inner)?;
                shared.add_tables(found.tables)?;
                let d_projected = match (found.inputs, &self.core, &shared.memory) {
                    (Inputs::Fused(all), ..) => all,
                    (
                        Inputs::Split { queries, keys_values },
                        Core::CrossAttention(layer),
                        Some((memory, d_memory)),
                    ) => {
                        layer.weight_gradients(params, memory, &keys_values, grads)?;
                        layer.add_input_gradient(params, &keys_values, d_memory)?;
                        queries
                    }
                    _ => bail!("a tape was given to a model that did not record it"),
                };
                (d_projected, output.values)
            }
        };
        drop(d_inner);
        self.output.weight_gradients(params, &inner, &d_output, grads)?;
        drop((inner, d_output));
        let d_normed =
            self.input.backward(params, &self.norm.forward(params, &saved.x)?, &d_projected, grads)?;
        self.norm.backward(params, &saved.x, &d_normed, Some(dy), grads)
    }
}
