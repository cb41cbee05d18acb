//! Normalisation a row at a time. The backward pass recomputes the statistics.

use candle_core::{Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::{Norm, NormGrads};
use crate::host::{self, Floats, Isa, Read, each, rows_per_task, vectorized};

/// A row's mean (zero for RMS norm), and one over its deviation.
#[inline(always)]
fn statistics<S: Simd>(simd: S, x: &[f32], centred: bool, epsilon: f32) -> (f32, f32) {
    let (mut sum, mut squares) = (Floats::splat(simd, 0.0), Floats::splat(simd, 0.0));
    if centred {
        each(
            simd,
            x.len(),
            #[inline(always)]
            |at| sum = sum + at.get(x),
        );
    }
    let mean = sum.sum() / x.len() as f32;
    each(
        simd,
        x.len(),
        #[inline(always)]
        |at| {
            let offset = at.get_or(x, mean) - mean;
            squares = offset.mul_add(offset, squares);
        },
    );
    (mean, (squares.sum() / x.len() as f32 + epsilon).sqrt().recip())
}

pub(super) fn forward(isa: Isa, norm: &Norm, x: &Tensor) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let (x, weight, bias) = (Read::new(x), Read::new(&norm.weight), norm.bias.as_ref().map(Read::new));
    let (x, weight, bias) = (x.slice()?, weight.slice()?, bias.as_ref().map(Read::slice).transpose()?);
    let (out, ()) = host::create((rows, width), |out| {
        let rows = out.par_chunks_mut(width).zip(x.par_chunks(width));
        rows.with_min_len(rows_per_task(width)).for_each(|(out, x)| {
            vectorized!(isa, |simd| {
                let (mean, scale) = statistics(simd, x, bias.is_some(), norm.epsilon);
                each(
                    simd,
                    width,
                    #[inline(always)]
                    |at| {
                        let y = (at.get(x) - mean) * scale * at.get(weight);
                        at.set(
                            out,
                            match bias {
                                Some(bias) => y + at.get(bias),
                                None => y,
                            },
                        );
                    },
                );
            })
        });
        Ok(())
    })?;
    Ok(out)
}

pub(super) fn backward(
    isa: Isa,
    norm: &Norm,
    x: &Tensor,
    dy: &Tensor,
    d_residual: Option<&Tensor>,
    grads: &NormGrads,
) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let (task_rows, centred) = (rows_per_task(width), norm.bias.is_some());
    // Each task sums its own rows' weight and bias gradients, and tasks are added in order.
    let mut partials = vec![0f32; rows.div_ceil(task_rows) * 2 * width];
    let (dx, ()) = host::create((rows, width), |dx| {
        let (x, dy, weight) = (Read::new(x), Read::new(dy), Read::new(&norm.weight));
        let (x, dy, weight) = (x.slice()?, dy.slice()?, weight.slice()?);
        let residual = d_residual.map(Read::new);
        let residual = residual.as_ref().map(Read::slice).transpose()?;
        let tasks = dx.par_chunks_mut(task_rows * width).zip(partials.par_chunks_mut(2 * width));
        tasks.enumerate().for_each(|(task, (dx, partial))| {
            let (d_weight, d_bias) = partial.split_at_mut(width);
            vectorized!(isa, |simd| for (row, dx) in dx.chunks_mut(width).enumerate() {
                let start = (task * task_rows + row) * width;
                let (x, dy) = (&x[start..][..width], &dy[start..][..width]);
                let (mean, scale) = statistics(simd, x, centred, norm.epsilon);
                let (mut sum, mut along) = (Floats::splat(simd, 0.0), Floats::splat(simd, 0.0));
                each(
                    simd,
                    width,
                    #[inline(always)]
                    |at| {
                        let (unit, dy) = ((at.get(x) - mean) * scale, at.get(dy));
                        at.add(d_weight, dy * unit);
                        at.add(d_bias, dy);
                        let d_unit = dy * at.get(weight);
                        (sum, along) = (sum + d_unit, d_unit.mul_add(unit, along));
                    },
                );
                let (shift, along) =
                    (if centred { sum.sum() / width as f32 } else { 0.0 }, along.sum() / width as f32);
                each(
                    simd,
                    width,
                    #[inline(always)]
                    |at| {
                        let unit = (at.get(x) - mean) * scale;
                        let own = (at.get(dy) * at.get(weight) - shift - unit * along) * scale;
                        at.set(
                            dx,
                            match residual {
                                Some(residual) => own + at.get(&residual[start..]),
                                None => own,
                            },
                        );
                    },
                );
            })
        });
        Ok(())
    })?;
    for (half, gradient) in [Some(&grads.weight), grads.bias.as_ref()].into_iter().flatten().enumerate() {
        host::write(gradient, |sums| {
            for partial in partials.chunks(width).skip(half).step_by(2) {
                sums.iter_mut().zip(partial).for_each(|(sum, part)| *sum += part);
            }
            Ok(())
        })?;
    }
    Ok(dx)
}
