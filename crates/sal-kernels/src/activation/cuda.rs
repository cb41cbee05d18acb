//! Launches kernel.cuh.

use candle_core::{Result, Tensor};

use super::Activation;
use crate::dropout::Dropout;
use crate::gpu::Gpu;

/// Returns the output. `gradients` are the output's, and where to write the input's.
pub(super) fn run(
    gpu: &Gpu,
    activation: Activation,
    x: &Tensor,
    [rows, width]: [usize; 2],
    gradients: Option<(&Tensor, &Tensor)>,
    dropout: Option<&Dropout>,
) -> Result<Tensor> {
    let (y, (dy, dx)) = (gpu.empty((rows, width), x.dtype())?, gradients.unzip());
    let launch = gpu.kernel("activation").array(x)?.array(&y)?.array(dy)?.array(dx)?.dropout(dropout)?;
    launch.ints([rows, width, activation.function as usize, activation.gated.into()])?.warp_per_row(rows)?;
    Ok(y)
}
