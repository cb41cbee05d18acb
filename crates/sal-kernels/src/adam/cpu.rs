//! Clipping and Adam at the speed of memory.

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use super::{Adam, NORM_EPSILON, State};
use crate::host::{Floats, Isa, Read, each, vectorized, write};

const TASK: usize = 1 << 16;
/// Values below this count as zero. They are far below Adam's epsilon, and their squares would be
/// subnormal, which is slow on many processors.
const NEGLIGIBLE: f32 = 1e-17;

pub(super) fn sum_of_squares(isa: Isa, x: &Tensor) -> Result<Tensor> {
    let x = Read::new(x);
    let partials = x.slice()?.par_chunks(TASK).map(|x| {
        vectorized!(isa, |simd| {
            let mut sum = Floats::splat(simd, 0.0);
            each(
                simd,
                x.len(),
                #[inline(always)]
                |at| sum = at.get(x).mul_add(at.get(x), sum),
            );
            f64::from(sum.sum())
        })
    });
    Tensor::new(partials.collect::<Vec<f64>>().iter().sum::<f64>() as f32, &Device::Cpu)
}

pub(super) fn update(isa: Isa, adam: &Adam, state: &State, norm: f32) -> Result<()> {
    if !norm.is_finite() {
        return state.gradient.zero_set();
    }
    let clip = (adam.max_norm / (f64::from(norm) + NORM_EPSILON)).min(1.0) as f32;
    let [step, root_scale, epsilon, decay, beta1, beta2, rest1, rest2] = adam.coefficients();
    let task = |(value, gradient, first, second): (&mut [f32], &mut [f32], &mut [f32], &mut [f32])| {
        vectorized!(isa, |simd| each(
            simd,
            value.len(),
            #[inline(always)]
            |at| {
                let zero = Floats::splat(simd, 0.0);
                let g = at.get(gradient) * clip;
                let g = g.abs().below(NEGLIGIBLE, zero, g);
                let m = at.get(first) * beta1 + g * rest1;
                let v = at.get(second) * beta2 + g * g * rest2;
                at.set(value, at.get(value) * decay - m * step / (v.sqrt() * root_scale + epsilon));
                at.set(first, m.abs().below(NEGLIGIBLE, zero, m));
                at.set(second, v.below(NEGLIGIBLE * NEGLIGIBLE, zero, v));
                at.set(gradient, zero);
            }
        ))
    };
    write(&state.value, |value| {
        write(&state.gradient, |gradient| {
            write(&state.first_moment, |first| {
                write(&state.second_moment, |second| {
                    let [value, gradient, first, second] =
                        [value, gradient, first, second].map(|x| x.par_chunks_mut(TASK));
                    (value, gradient, first, second).into_par_iter().for_each(task);
                    Ok(())
                })
            })
        })
    })
}
