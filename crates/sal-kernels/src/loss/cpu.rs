//! The loss heads a row at a time: a dense pass over the vocabulary, then the few targets.

use candle_core::{Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::{Loss, Targets};
use crate::host::{self, Floats, Isa, Read, each, largest, rows_per_task, vectorized};

/// log(1 + e^x).
#[inline(always)]
fn softplus<S: Simd>(x: Floats<S>) -> Floats<S> {
    // log(1 + e) = 2 atanh(z) with z = e / (2 + e), at most 1/3, where the series is quick.
    let small = (-x.abs()).exp();
    let z = small / (small + 2.0);
    let series =
        (z * z).polynomial([2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    z.mul_add(series, x.below(0.0, x.all(0.0), x))
}

/// The log of the sum of a row's exponentials, as the largest logit and the rest.
#[inline(always)]
fn log_sum<S: Simd>(simd: S, logits: &[f32]) -> (f32, f32) {
    let (top, mut sum) = (largest(simd, logits, f32::NEG_INFINITY), Floats::splat(simd, 0.0));
    each(
        simd,
        logits.len(),
        #[inline(always)]
        |at| sum = sum + (at.get_or(logits, f32::NEG_INFINITY) - top).exp(),
    );
    (top, sum.sum().ln())
}

fn mass(targets: &[(u32, f32)]) -> f32 {
    targets.iter().map(|(_, score)| score).sum()
}

#[inline(always)]
fn row_loss<S: Simd>(simd: S, loss: Loss, logits: &[f32], targets: &[(u32, f32)]) -> f32 {
    let mut sum = Floats::splat(simd, 0.0);
    let hits = |shift: f32| {
        targets.iter().map(|&(token, score)| score * (logits[token as usize] - shift)).sum::<f32>()
    };
    match loss {
        Loss::Binary => {
            each(
                simd,
                logits.len(),
                #[inline(always)]
                |at| sum = sum + softplus(at.get_or(logits, f32::NEG_INFINITY)),
            );
            sum.sum() - hits(0.0)
        }
        Loss::CrossEntropy { smoothing } => {
            let (top, rest) = log_sum(simd, logits);
            if smoothing > 0.0 {
                each(
                    simd,
                    logits.len(),
                    #[inline(always)]
                    |at| sum = sum + (at.get_or(logits, top) - top),
                );
            }
            mass(targets) * (rest - smoothing * sum.sum() / logits.len() as f32)
                - (1.0 - smoothing) * hits(top)
        }
    }
}

#[inline(always)]
fn row_gradient<S: Simd>(
    simd: S,
    loss: Loss,
    logits: &[f32],
    targets: &[(u32, f32)],
    weight: f32,
    out: &mut [f32],
) {
    let sharp = match loss {
        Loss::Binary => {
            each(
                simd,
                logits.len(),
                #[inline(always)]
                |at| at.set(out, at.get(logits).sigmoid() * weight),
            );
            weight
        }
        Loss::CrossEntropy { smoothing } => {
            let (top, rest) = log_sum(simd, logits);
            let (even, total) = (smoothing / logits.len() as f32, weight * mass(targets));
            each(
                simd,
                logits.len(),
                #[inline(always)]
                |at| at.set(out, ((at.get_or(logits, top) - top - rest).exp() - even) * total),
            );
            weight * (1.0 - smoothing)
        }
    };
    targets.iter().for_each(|&(token, score)| out[token as usize] -= sharp * score);
}

pub(super) fn forward(isa: Isa, loss: Loss, logits: &Tensor, targets: &Targets) -> Result<Tensor> {
    let (vocabulary, logits) = (logits.dim(1)?, Read::new(logits));
    let rows = logits.slice()?.par_chunks(vocabulary).enumerate().with_min_len(rows_per_task(vocabulary));
    let losses =
        rows.map(|(row, logits)| vectorized!(isa, |simd| row_loss(simd, loss, logits, targets.row(row))));
    Tensor::from_vec(losses.collect(), targets.rows(), &candle_core::Device::Cpu)
}

pub(super) fn backward(
    isa: Isa,
    loss: Loss,
    logits: &Tensor,
    targets: &Targets,
    weights: &Tensor,
) -> Result<Tensor> {
    let (rows, vocabulary) = logits.dims2()?;
    let (logits, weights) = (Read::new(logits), Read::new(weights));
    let (logits, weights) = (logits.slice()?, weights.slice()?);
    let (gradient, ()) = host::create((rows, vocabulary), |out| {
        let rows = out.par_chunks_mut(vocabulary).zip(logits.par_chunks(vocabulary)).enumerate();
        rows.with_min_len(rows_per_task(vocabulary)).for_each(|(row, (out, logits))| {
            vectorized!(isa, |simd| row_gradient(simd, loss, logits, targets.row(row), weights[row], out))
        });
        Ok(())
    })?;
    Ok(gradient)
}
