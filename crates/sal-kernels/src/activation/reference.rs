//! Activations in plain candle ops.

use candle_core::{Result, Tensor};

use super::{Activation, Function, GELU_TANH, NORMAL_PEAK};
use crate::dropout::Dropout;

fn value(function: Function, x: &Tensor) -> Result<Tensor> {
    match function {
        Function::Relu => x.relu(),
        Function::Gelu => x.gelu_erf(),
        Function::GeluTanh => x.gelu(),
        Function::Silu => x.silu(),
    }
}

fn slope(function: Function, x: &Tensor) -> Result<Tensor> {
    // Each smooth function is x * gate(x), whose slope is gate + x * gate'.
    let (gate, rise) = match function {
        Function::Relu => return x.gt(0.0)?.to_dtype(x.dtype()),
        Function::Gelu => {
            let gate = (x * std::f64::consts::FRAC_1_SQRT_2)?.erf()?.affine(0.5, 0.5)?;
            (gate, ((x.sqr()? * -0.5)?.exp()? * NORMAL_PEAK)?)
        }
        Function::GeluTanh => {
            let (scale, cubic) = GELU_TANH;
            let tanh = (x * x.sqr()?.affine(scale * cubic, scale)?)?.tanh()?;
            let rise = (tanh.sqr()?.affine(-0.5, 0.5)? * x.sqr()?.affine(3.0 * scale * cubic, scale)?)?;
            (tanh.affine(0.5, 0.5)?, rise)
        }
        Function::Silu => {
            let gate = (x.neg()?.exp()? + 1.0)?.recip()?;
            (gate.clone(), (gate.affine(-1.0, 1.0)? * gate)?)
        }
    };
    gate + (x * rise)?
}

fn halves(activation: Activation, x: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
    if !activation.gated {
        return Ok((x.clone(), None));
    }
    let width = x.dim(1)? / 2;
    Ok((x.narrow(1, 0, width)?, Some(x.narrow(1, width, width)?)))
}

pub(super) fn forward(activation: Activation, x: &Tensor, dropout: Option<&Dropout>) -> Result<Tensor> {
    let (a, b) = halves(activation, x)?;
    let y = value(activation.function, &a)?;
    Dropout::reference(dropout, &b.map_or(Ok(y.clone()), |b| y * b)?)
}

pub(super) fn backward(
    activation: Activation,
    x: &Tensor,
    dy: &Tensor,
    dropout: Option<&Dropout>,
) -> Result<Tensor> {
    let (a, b) = halves(activation, x)?;
    let dy = Dropout::reference(dropout, dy)?;
    let da = (&dy * slope(activation.function, &a)?)?;
    match b {
        Some(b) => Tensor::cat(&[(da * b)?, (dy * value(activation.function, &a)?)?], 1)?.contiguous(),
        None => Ok(da),
    }
}
