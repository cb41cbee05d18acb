//! Clipping and Adam in plain candle ops.

use candle_core::{Result, Tensor};

use super::{Adam, NORM_EPSILON, State};

pub(super) fn sum_of_squares(x: &Tensor) -> Result<Tensor> {
    // One running f32 sum over millions of values would stop growing, so sum in two levels.
    const RUN: usize = 4096;
    let squares = x.detach().sqr()?.flatten_all()?;
    let count = squares.elem_count();
    squares.pad_with_zeros(0, 0, count.next_multiple_of(RUN) - count)?.reshape(((), RUN))?.sum(1)?.sum_all()
}

pub(super) fn update(adam: &Adam, state: &State, norm: &Tensor) -> Result<()> {
    let ((beta1, beta2), (step, root_scale)) = (adam.betas, adam.corrected());
    let clip = ((norm + NORM_EPSILON)?.recip()? * adam.max_norm.min(f32::MAX.into()))?.minimum(1.0)?;
    let gradient = state.gradient.broadcast_mul(&clip)?;
    let first = ((&state.first_moment * beta1)? + (&gradient * (1.0 - beta1))?)?;
    let second = ((&state.second_moment * beta2)? + (gradient.sqr()? * (1.0 - beta2))?)?;
    let change = ((&first / second.sqrt()?.affine(root_scale, adam.epsilon)?)? * step)?;
    let value = ((&state.value * (1.0 - adam.rate * adam.weight_decay))? - change)?;
    let finite = norm.le(f32::MAX)?.broadcast_as(value.shape())?;
    for (old, new) in [(&state.value, value), (&state.first_moment, first), (&state.second_moment, second)] {
        old.slice_set(&finite.where_cond(&new, old)?, 0, 0)?;
    }
    state.gradient.zero_set()
}
