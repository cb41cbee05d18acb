//! Launches kernel.cuh.

use candle_core::{DType, Result, Tensor};

use super::{Loss, Targets};
use crate::gpu::{Gpu, Words};

/// The logits' gradient if there are `weights`, and otherwise each row's loss.
pub(super) fn run(
    gpu: &Gpu,
    loss: Loss,
    logits: &Tensor,
    targets: &Targets,
    weights: Option<&Tensor>,
) -> Result<Tensor> {
    let (rows, vocabulary) = logits.dims2()?;
    let out =
        if weights.is_some() { gpu.empty(logits.shape(), gpu.dtype)? } else { gpu.empty(rows, DType::F32)? };
    let starts: Words = targets.starts.iter().map(|&start| start as u32).collect();
    let scores: Words = targets.entries.iter().flat_map(|&(token, score)| [token, score.to_bits()]).collect();
    let smoothing = if let Loss::CrossEntropy { smoothing } = loss { smoothing } else { 0.0 };
    let launch =
        gpu.kernel("loss").array(logits)?.array(weights)?.array(&out)?.words(&starts)?.words(&scores)?;
    launch.ints([vocabulary, (loss == Loss::Binary).into()])?.value(smoothing).blocks(rows)?;
    Ok(out)
}
