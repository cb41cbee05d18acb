//! Activations a row at a time.

use candle_core::{Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::{Activation, Function, GELU_TANH, NORMAL_PEAK};
use crate::dropout::{Dropout, Mask};
use crate::host::{self, Floats, Isa, Read, each, rows_per_task, vectorized};

/// The function's value and slope.
#[inline(always)]
fn evaluate<S: Simd>(function: Function, x: Floats<S>) -> (Floats<S>, Floats<S>) {
    let (zero, one) = (x.all(0.0), x.all(1.0));
    // Each smooth function is x * gate(x), whose slope is gate + x * gate'.
    let (gate, rise) = match function {
        Function::Relu => return (x.below(0.0, zero, x), (-x).below(0.0, one, zero)),
        Function::Gelu => {
            // The normal tail, within 7.5e-8: Abramowitz and Stegun, 26.2.17.
            let density = (x * x * -0.5).exp() * NORMAL_PEAK as f32;
            let t = one / (x.abs() * 0.231_641_9 + 1.0);
            let tail = density
                * t.polynomial([1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_54, 0.0]);
            (x.below(0.0, tail, one - tail), density)
        }
        Function::GeluTanh => {
            // (1 + tanh u) / 2 is sigmoid(2u).
            let (scale, cubic) = (2.0 * GELU_TANH.0 as f32, GELU_TANH.1 as f32);
            let gate = (x * (x * x * (scale * cubic) + scale)).sigmoid();
            (gate, gate * (one - gate) * (x * x * (3.0 * scale * cubic) + scale))
        }
        Function::Silu => {
            let gate = x.sigmoid();
            (gate, gate * (one - gate))
        }
    };
    (x * gate, x.mul_add(rise, gate))
}

pub(super) fn forward(
    isa: Isa,
    activation: Activation,
    x: &Tensor,
    [rows, width]: [usize; 2],
    dropout: Option<&Dropout>,
) -> Result<Tensor> {
    let (x_width, x) = (x.dim(1)?, Read::new(x));
    let (x, mask) = (x.slice()?, Mask::new(dropout, width));
    let (y, ()) = host::create((rows, width), |y| {
        let rows = y.par_chunks_mut(width).zip(x.par_chunks(x_width)).enumerate();
        rows.with_min_len(rows_per_task(width)).for_each(|(row, (y, x))| {
            let ((a, b), mask) = (x.split_at(width), mask.row(row));
            vectorized!(isa, |simd| each(
                simd,
                width,
                #[inline(always)]
                |at| {
                    let (value, _) = evaluate(activation.function, at.get(a));
                    at.set(y, mask.apply(at, if activation.gated { value * at.get(b) } else { value }));
                }
            ))
        });
        Ok(())
    })?;
    Ok(y)
}

pub(super) fn backward(
    isa: Isa,
    activation: Activation,
    x: &Tensor,
    dy: &Tensor,
    dropout: Option<&Dropout>,
) -> Result<(Tensor, Tensor)> {
    let ((rows, width), x_width) = (dy.dims2()?, x.dim(1)?);
    let (x, dy) = (Read::new(x), Read::new(dy));
    let (x, dy, mask) = (x.slice()?, dy.slice()?, Mask::new(dropout, width));
    let (dx, (y, ())) = host::create((rows, x_width), |dx| {
        host::create((rows, width), |y| {
            let rows = dx.par_chunks_mut(x_width).zip(y.par_chunks_mut(width)).enumerate();
            rows.with_min_len(rows_per_task(width)).for_each(|(row, (dx, y))| {
                let ((a, b), (da, db)) =
                    (x[row * x_width..][..x_width].split_at(width), dx.split_at_mut(width));
                let (dy, mask) = (&dy[row * width..][..width], mask.row(row));
                vectorized!(isa, |simd| each(
                    simd,
                    width,
                    #[inline(always)]
                    |at| {
                        let (value, slope) = evaluate(activation.function, at.get(a));
                        let mut factor = mask.apply(at, value.all(1.0));
                        let dy = at.get(dy);
                        if activation.gated {
                            at.set(db, dy * factor * value);
                            factor = factor * at.get(b);
                        }
                        at.set(da, dy * factor * slope);
                        at.set(y, value * factor);
                    }
                ))
            });
            Ok(())
        })
    })?;
    Ok((dx, y))
}
