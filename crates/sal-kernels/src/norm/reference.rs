//! Normalisation in plain candle ops.

use candle_core::{Result, Tensor};

use super::{Norm, NormGrads};
use crate::check::add_in_place;

fn centre(norm: &Norm, x: &Tensor) -> Result<Tensor> {
    match norm.bias {
        Some(_) => x.broadcast_sub(&x.mean_keepdim(1)?),
        None => Ok(x.clone()),
    }
}

/// The input at unit scale, and the deviation that it was divided by.
fn standardise(norm: &Norm, x: &Tensor) -> Result<(Tensor, Tensor)> {
    let centred = centre(norm, x)?;
    let deviation = (centred.sqr()?.mean_keepdim(1)? + f64::from(norm.epsilon))?.sqrt()?;
    Ok((centred.broadcast_div(&deviation)?, deviation))
}

pub(super) fn forward(norm: &Norm, x: &Tensor) -> Result<Tensor> {
    let y = standardise(norm, x)?.0.broadcast_mul(&norm.weight)?;
    norm.bias.as_ref().map_or(Ok(y.clone()), |bias| y.broadcast_add(bias))
}

pub(super) fn backward(
    norm: &Norm,
    x: &Tensor,
    dy: &Tensor,
    d_residual: Option<&Tensor>,
    grads: &NormGrads,
) -> Result<Tensor> {
    let (unit, deviation) = standardise(norm, x)?;
    add_in_place(&grads.weight, &(dy * &unit)?.sum(0)?)?;
    if let Some(bias) = &grads.bias {
        add_in_place(bias, &dy.sum(0)?)?;
    }
    let d_unit = dy.broadcast_mul(&norm.weight)?;
    let along = unit.broadcast_mul(&(&d_unit * &unit)?.mean_keepdim(1)?)?;
    let dx = (centre(norm, &d_unit)? - along)?.broadcast_div(&deviation)?;
    d_residual.map_or(Ok(dx.clone()), |residual| dx + residual.detach())
}
