//! Each row's likeliest tokens. They are chosen on the device, so only they travel to the host.

mod cpu;

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::backend::{Backend, Kind};
use crate::gpu::Gpu;
use crate::{Isa, check};

/// The CUDA kernel passes over a row once for each choice. For more, the row goes to the host.
const MOST_ON_GPU: usize = 64;

/// A token that a row could be continued with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    /// Its column.
    pub token: u32,
    /// The log-softmax of the row there.
    pub log_prob: f32,
}

/// Each row's `count` largest logits, or all if it has fewer: largest first, and on a tie the lower
/// column first. `logits` is `[rows, vocabulary]`, and a NaN or an infinity in it is an error.
pub fn top_k(backend: &Backend, logits: &Tensor, count: usize) -> Result<Vec<Vec<Choice>>> {
    let count = count.clamp(1, check::matrix("the logits", logits)?.1);
    let rows = match &backend.kind {
        Kind::Cpu(isa) => cpu::run(*isa, logits, count)?,
        Kind::Cuda(gpu) if count <= MOST_ON_GPU => cuda(gpu, logits, count)?,
        Kind::Cuda(_) => {
            cpu::run(Isa::best(), &logits.to_device(&Device::Cpu)?.to_dtype(DType::F32)?, count)?
        }
        Kind::Reference => reference(&logits.detach(), count)?,
    };
    // Each kernel gives such a row no choices, or NaN for them.
    if rows.iter().any(|row| row.first().is_none_or(|best| best.log_prob.is_nan())) {
        bail!("the model's logits are not finite (NaN or infinity)");
    }
    Ok(rows)
}

fn reference(logits: &Tensor, count: usize) -> Result<Vec<Vec<Choice>>> {
    let row = |(logits, log_probs): (Vec<f32>, Vec<f32>)| {
        let mut tokens: Vec<usize> = (0..logits.len()).collect();
        tokens.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        tokens.truncate(if logits.iter().all(|x| x.is_finite()) { count } else { 0 });
        tokens.into_iter().map(|token| Choice { token: token as u32, log_prob: log_probs[token] }).collect()
    };
    Ok(logits.to_vec2()?.into_iter().zip(crate::loss::log_softmax(logits)?.to_vec2()?).map(row).collect())
}

fn cuda(gpu: &Gpu, logits: &Tensor, count: usize) -> Result<Vec<Vec<Choice>>> {
    let (rows, vocabulary) = logits.dims2()?;
    let choices = gpu.empty((rows, 2 * count), DType::U32)?;
    gpu.kernel("top_k")
        .array(logits)?
        .pointer(&choices, DType::U32)?
        .ints([vocabulary, count])?
        .blocks(rows)?;
    let choice = |pair: &[u32]| Choice { token: pair[0], log_prob: f32::from_bits(pair[1]) };
    Ok(choices.to_vec2()?.iter().map(|row| row.chunks(2).map(choice).collect()).collect())
}
