//! A linear layer.

use candle_core::{Result, Tensor};
use sal_kernels::{Grads, Params, Slot, bias, matmul};

/// `x * weight^T + bias`.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Slot,
    /// `[outputs]`.
    pub bias: Option<Slot>,
}

impl Linear {
    /// With no bias.
    pub fn new(weight: Slot) -> Self {
        Self { weight, bias: None }
    }

    pub(crate) fn forward(&self, params: &Params, x: &Tensor) -> Result<Tensor> {
        let y = matmul::product(params.backend(), x, &params.operand(&self.weight)?.t()?)?;
        if let Some(slot) = &self.bias {
            bias::add(params.backend(), &y, &params.get(slot)?)?;
        }
        Ok(y)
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
        if let Some(slot) = &self.bias {
            bias::backward(params.backend(), dy, &grads.get(slot)?)?;
        }
        matmul::accumulate(params.backend(), &grads.get(&self.weight)?, &dy.t()?, x)
    }
}
