//! Activations a row at a time.

use candle_core::{Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::{Activation, Function, GELU_TANH, NORMAL_PEAK};
use crate::dropout::{Dropout, Mask};
use crate::host::{self, Floats, Isa, Read, each, rows_per_task, vectorized};

/// The function's value and slope.
#[inline(always)]
pub(crate) fn evaluate<S: Simd>(function: Function, x: Floats<S>) -> (Floats<S>, Floats<S>) {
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

/// The input's gradient if there is `dy`, and otherwise the output.
pub(super) fn run(
    isa: Isa,
    activation: Activation,
    x: &Tensor,
    dy: Option<&Tensor>,
    [rows, width]: [usize; 2],
    dropout: Option<&Dropout>,
) -> Result<Tensor> {
    let (x_width, x, dy) = (x.dim(1)?, Read::new(x), dy.map(Read::new));
    let (x, dy, mask) = (x.slice()?, dy.as_ref().map(Read::slice).transpose()?, Mask::new(dropout, width));
    let out_width = if dy.is_some() { x_width } else { width };
    let (out, ()) = host::create((rows, out_width), |out| {
        let rows = out.par_chunks_mut(out_width).zip(x.par_chunks(x_width)).enumerate();
        rows.with_min_len(rows_per_task(width)).for_each(|(row, (out, x))| {
            let ((a, b), (out, db)) = (x.split_at(width), out.split_at_mut(width));
            let (dy, mask) = (dy.map(|dy| &dy[row * width..][..width]), mask.row(row));
            vectorized!(isa, |simd| each(
                simd,
                width,
                #[inline(always)]
                |at| {
                    let (value, slope) = evaluate(activation.function, at.get(a));
                    let gate = if activation.gated { at.get(b) } else { value.all(1.0) };
                    let Some(dy) = dy else { return at.set(out, mask.apply(at, value * gate)) };
                    let dy = mask.apply(at, at.get(dy));
                    at.set(out, dy * gate * slope);
                    if activation.gated {
                        at.set(db, dy * value);
                    }
                }
            ))
        });
        Ok(())
    })?;
    Ok(out)
}
