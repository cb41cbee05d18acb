//! The loss heads in plain candle ops, on dense targets.

use candle_core::{Result, Tensor};

use super::{Loss, Targets};

fn dense(loss: Loss, logits: &Tensor, targets: &Targets) -> Result<Tensor> {
    let (rows, vocabulary) = logits.dims2()?;
    let mut scores = vec![0f32; rows * vocabulary];
    for (row, scores) in scores.chunks_mut(vocabulary).enumerate() {
        targets.row(row).iter().for_each(|&(token, score)| scores[token as usize] = score);
    }
    let scores = Tensor::from_vec(scores, (rows, vocabulary), logits.device())?;
    let Loss::CrossEntropy { smoothing } = loss else { return Ok(scores) };
    (&scores * f64::from(1.0 - smoothing))?.broadcast_add(&(scores.mean_keepdim(1)? * f64::from(smoothing))?)
}

pub(crate) fn log_softmax(logits: &Tensor) -> Result<Tensor> {
    let shifted = logits.broadcast_sub(&logits.max_keepdim(1)?)?;
    shifted.broadcast_sub(&shifted.exp()?.sum_keepdim(1)?.log()?)
}

pub(super) fn forward(loss: Loss, logits: &Tensor, targets: &Targets) -> Result<Tensor> {
    let scores = dense(loss, logits, targets)?;
    match loss {
        Loss::Binary => {
            // log(1 + e) loses a small e to rounding, and a vocabulary has thousands of them.
            let small = logits.abs()?.neg()?.exp()?;
            let series = (&small * small.affine(-0.5, 1.0)?)?;
            let log1p = small.lt(1e-3)?.where_cond(&series, &(&small + 1.0)?.log()?)?;
            ((logits.relu()? - (logits * scores)?)? + log1p)?.sum(1)
        }
        Loss::CrossEntropy { .. } => (log_softmax(logits)? * scores)?.sum(1)?.neg(),
    }
}

pub(super) fn backward(loss: Loss, logits: &Tensor, targets: &Targets, weights: &Tensor) -> Result<Tensor> {
    let scores = dense(loss, logits, targets)?;
    let predicted = match loss {
        Loss::Binary => (logits.neg()?.exp()? + 1.0)?.recip()?,
        Loss::CrossEntropy { .. } => log_softmax(logits)?.exp()?.broadcast_mul(&scores.sum_keepdim(1)?)?,
    };
    (predicted - scores)?.broadcast_mul(&weights.unsqueeze(1)?)
}
