//! Launches kernel.cuh.

use candle_core::{Result, Tensor};

use super::Activation;
use crate::dropout::Dropout;
use crate::gpu::Gpu;

/// The input's gradient if there is `dy`, and otherwise the output.
pub(super) fn run(
    gpu: &Gpu,
    activation: Activation,
    x: &Tensor,
    dy: Option<&Tensor>,
    [rows, width]: [usize; 2],
    dropout: Option<&Dropout>,
) -> Result<Tensor> {
    let out = gpu.empty((rows, if dy.is_some() { x.dim(1)? } else { width }), x.dtype())?;
    let launch = gpu.kernel("activation").array(x)?.array(dy)?.array(&out)?.dropout(dropout)?;
    launch.ints([rows, width, activation.function as usize, activation.gated.into()])?.warp_per_row(rows)?;
    Ok(out)
}
