//! Top-k a row at a time. Only the runs whose largest value could qualify are looked at one by one.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::Choice;
use crate::host::{Floats, Isa, Read, each, largest, rows_per_task, vectorized};

const RUN: usize = 256;

pub(super) fn run(isa: Isa, logits: &Tensor, count: usize) -> Result<Vec<Vec<Choice>>> {
    let (vocabulary, logits) = (logits.dim(1)?, Read::new(logits));
    let rows = logits.slice()?.par_chunks(vocabulary).with_min_len(rows_per_task(vocabulary));
    Ok(rows.map(|row| choose(isa, row, count)).collect())
}

fn choose(isa: Isa, row: &[f32], count: usize) -> Vec<Choice> {
    let mut tops = vec![0.0; row.len().div_ceil(RUN)];
    let (top, sum) = vectorized!(isa, |simd| {
        for (run, top) in row.chunks(RUN).zip(&mut tops) {
            *top = largest(simd, run, f32::MIN);
        }
        let (top, mut sum) = (tops.iter().copied().fold(f32::MIN, f32::max), Floats::splat(simd, 0.0));
        each(
            simd,
            row.len(),
            #[inline(always)]
            |at| {
                // Zero times a value is NaN exactly when the value is not finite.
                let x = at.get_or(row, f32::MIN);
                sum = x.mul_add(x.all(0.0), sum + (x - top).exp());
            },
        );
        (top, sum.sum())
    });
    if sum.is_nan() {
        return Vec::new();
    }

    // At least `count` values reach the largest value of the run that comes `count`th.
    let least = match count <= tops.len() {
        true => *tops.clone().select_nth_unstable_by(count - 1, |a, b| b.total_cmp(a)).1,
        false => f32::MIN,
    };
    let runs = row.chunks(RUN).zip(tops).enumerate().filter(|(_, (_, top))| *top >= least);
    let mut found: Vec<(f32, u32)> = Vec::new();
    for (index, (run, _)) in runs {
        found.extend(run.iter().copied().zip((index * RUN) as u32..).filter(|(x, _)| *x >= least));
    }
    found.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    found.into_iter().take(count).map(|(x, token)| Choice { token, log_prob: x - top - sum.ln() }).collect()
}
