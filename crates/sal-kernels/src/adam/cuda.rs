//! Launches kernel.cuh.

use candle_core::{DType, Result, Tensor};

use super::{Adam, NORM_EPSILON, State};
use crate::gpu::{Gpu, Launch};

/// Enough to fill any GPU. It depends on nothing but the count, so neither does the order of a sum.
fn blocks(count: usize) -> usize {
    count.div_ceil(4096).clamp(1, 4096)
}

pub(super) fn sum_of_squares(gpu: &Gpu, x: &Tensor) -> Result<Tensor> {
    let (count, x) = (x.elem_count(), x.flatten_all()?);
    let sums = gpu.empty((blocks(count), 1), DType::F32)?;
    gpu.kernel("sum_of_squares").array(&x)?.array(&sums)?.value(count as u64).blocks(blocks(count))?;
    sums.sum_all()
}

pub(super) fn update(gpu: &Gpu, adam: &Adam, state: &State, norm: &Tensor) -> Result<()> {
    let count = state.value.elem_count();
    let tensors = [&state.value, &state.gradient, &state.first_moment, &state.second_moment, norm];
    let launch = tensors
        .into_iter()
        .try_fold(gpu.kernel("adam"), |launch, tensor| launch.array(&tensor.flatten_all()?))?;
    let launch = launch.value(count as u64).value(adam.max_norm as f32).value(NORM_EPSILON as f32);
    adam.coefficients().into_iter().fold(launch, Launch::value).blocks(blocks(count))
}
