//! Choosing each row's best token.

use candle_core::{DType, Result, Tensor};
use rayon::prelude::*;

use crate::backend::{Backend, Kind};
use crate::check;
use crate::host::{Floats, Isa, Read, each, rows_per_task, vectorized};

/// The choice for a row that holds a NaN or an infinity.
pub const NOT_FINITE: u32 = u32::MAX;

/// The column of each row's largest logit, the first on a tie, or [`NOT_FINITE`].
///
/// # Shapes
/// - logits: `[rows, vocabulary]`
/// - returns: `[rows]`, u32
pub fn argmax(backend: &Backend, logits: &Tensor) -> Result<Tensor> {
    let (rows, vocabulary) = check::matrix("the logits", logits)?;
    match &backend.kind {
        Kind::Cpu(isa) => cpu(*isa, logits),
        Kind::Cuda(gpu) => {
            let best = gpu.empty(rows, DType::U32)?;
            let launch = gpu.kernel("argmax").array(logits)?.pointer(&best, DType::U32)?;
            launch.ints([vocabulary])?.blocks(rows).map(|()| best)
        }
        Kind::Reference => reference(&logits.detach()),
    }
}

fn reference(logits: &Tensor) -> Result<Tensor> {
    let best = logits.argmax(1)?;
    let finite = (logits * 0.0)?.sum(1)?.eq(0.0)?;
    finite.where_cond(&best, &Tensor::full(NOT_FINITE, best.shape(), best.device())?)
}

fn cpu(isa: Isa, logits: &Tensor) -> Result<Tensor> {
    /// The winner is searched for one value at a time only within the best run of this length.
    const RUN: usize = 512;
    let ((rows, vocabulary), logits) = (logits.dims2()?, Read::new(logits));
    let best = logits.slice()?.par_chunks(vocabulary).with_min_len(rows_per_task(vocabulary)).map(|row| {
        vectorized!(isa, |simd| {
            // Zero times a value is NaN exactly when the value is not finite.
            let (mut poison, mut best) = (Floats::splat(simd, 0.0), (f32::NEG_INFINITY, 0));
            for (index, run) in row.chunks(RUN).enumerate() {
                let mut top = Floats::splat(simd, f32::MIN);
                each(
                    simd,
                    run.len(),
                    #[inline(always)]
                    |at| {
                        let x = at.get_or(run, f32::MIN);
                        (top, poison) = (top.max(x), poison + x * 0.0);
                    },
                );
                if top.largest() > best.0 {
                    best = (top.largest(), index * RUN);
                }
            }
            let place = row[best.1..].iter().position(|&x| x == best.0).filter(|_| poison.sum() == 0.0);
            place.map_or(NOT_FINITE, |place| (best.1 + place) as u32)
        })
    });
    Tensor::from_vec(best.collect(), rows, &candle_core::Device::Cpu)
}
