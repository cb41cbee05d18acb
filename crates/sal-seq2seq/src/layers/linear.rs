//! A linear layer.

use candle_core::{Result, Tensor};
use sal_kernels::{Grads, Params, Slot, matmul};

/// `x * weight^T`.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Slot,
}

impl Linear {
    /// With no bias.
    pub fn new(weight: Slot) -> Self {
        Self { weight }
    }

    pub(crate) fn forward(&self, params: &Params, x: &Tensor) -> Result<Tensor> {
        matmul::product(params.backend(), x, &params.operand(&self.weight)?.t()?)
    }

    /// With an f32 result in any precision.
    pub(crate) fn precise(&self, params: &Params, x: &Tensor) -> Result<Tensor> {
        matmul::precise_product(params.backend(), x, &params.operand(&self.weight)?.t()?)
    }

    /// Returns the gradient of `x`.
    pub(crate) fn backward(
        &self,
        params: &Params,
        x: &Tensor,
        dy: &Tensor,
        grads: &mut Grads,
    ) -> Result<Tensor> {
        self.weight_gradients(params, x, dy, grads)?;
        self.input_gradient(params, dy)
    }

    pub(crate) fn input_gradient(&self, params: &Params, dy: &Tensor) -> Result<Tensor> {
        matmul::product(params.backend(), dy, &params.operand(&self.weight)?)
    }

    pub(crate) fn add_input_gradient(&self, params: &Params, dy: &Tensor, sum: &Tensor) -> Result<()> {
        matmul::accumulate(params.backend(), sum, dy, &params.operand(&self.weight)?)
    }

    pub(crate) fn weight_gradients(
        &self,
        params: &Params,
        x: &Tensor,
        dy: &Tensor,
        grads: &mut Grads,
    ) -> Result<()> {
        matmul::accumulate(params.backend(), &grads.get(&self.weight)?, &dy.t()?, x)
    }
}
