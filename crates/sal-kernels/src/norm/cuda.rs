//! Launches kernel.cuh.

use candle_core::{DType, Result, Tensor};

use super::{Norm, NormGrads};
use crate::gpu::{Gpu, Launch};

/// Few enough that the rows of all running blocks are still in the L2 cache for their last pass.
const BLOCK_ROWS: usize = 8;

/// `arrays` are `dy` to `d_biases` of `NormArgs`.
fn launch<'a>(
    gpu: &'a Gpu,
    kernel: &'static str,
    norm: &Norm,
    x: &Tensor,
    arrays: [Option<&Tensor>; 5],
) -> Result<Launch<'a>> {
    let launch = gpu.kernel(kernel).array(x)?.array(&norm.weight)?.array(norm.bias.as_ref())?;
    let (rows, width) = x.dims2()?;
    Ok(arrays
        .into_iter()
        .try_fold(launch, Launch::array)?
        .ints([rows, width, BLOCK_ROWS])?
        .value(norm.epsilon))
}

pub(super) fn forward(gpu: &Gpu, norm: &Norm, x: &Tensor, dtype: DType) -> Result<Tensor> {
    let y = gpu.empty(x.shape(), dtype)?;
    launch(gpu, "norm_forward", norm, x, [None, None, Some(&y), None, None])?.warp_per_row(x.dim(0)?)?;
    Ok(y)
}

pub(super) fn backward(
    gpu: &Gpu,
    norm: &Norm,
    x: &Tensor,
    dy: &Tensor,
    d_residual: Option<&Tensor>,
    grads: &NormGrads,
) -> Result<Tensor> {
    let (blocks, width) = (x.dim(0)?.div_ceil(BLOCK_ROWS), x.dim(1)?);
    let (dx, partials) = (gpu.empty(x.shape(), DType::F32)?, || gpu.empty((blocks, width), DType::F32));
    let (d_weights, d_biases) = (partials()?, grads.bias.as_ref().map(|_| partials()).transpose()?);
    let arrays = [Some(dy), d_residual, Some(&dx), Some(&d_weights), d_biases.as_ref()];
    launch(gpu, "norm_backward", norm, x, arrays)?
        .shared(BLOCK_ROWS * 2 * size_of::<f32>())
        .blocks(blocks)?;
    gpu.sum_rows(&d_weights, &grads.weight)?;
    if let Some((d_biases, bias)) = d_biases.zip(grads.bias.as_ref()) {
        gpu.sum_rows(&d_biases, bias)?;
    }
    Ok(dx)
}
