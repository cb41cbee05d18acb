//! A 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3) (Lavin and Gray 2016), which takes a quarter of
//! the multiplications.
//!
//! Each 6x6 patch of input and each filter is transformed. Their 36 terms then multiply separately, as 36
//! matrix products over the channels, and the sums transform back into a 4x4 patch of output.
#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use candle_core::{Device, Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::{Job, SCRATCH, Scratch, load, vectors};
use crate::host::{Floats, Matrix, TILE_ROWS, multiply, vectorized};

/// The sides of a patch of output and of input.
const OUT: usize = 4;
const IN: usize = 6;
/// The patches that are multiplied together.
const PATCHES: usize = 2 * TILE_ROWS;
/// The columns of the next patches that are fetched during each product.
const SHARE: usize = PATCHES * OUT / IN;
/// With fewer inputs the transforms cost what they save, and with more pairs of channels the transformed
/// weights leave the L2 cache.
const LEAST_INPUTS: usize = 16;
const MOST_PAIRS: usize = 64 * 64;

/// What padding reads.
static ZEROS: [f32; MOST_PAIRS + 16] = [0.0; MOST_PAIRS + 16];

/// The weight as `[outputs, inputs, 6, 6]`, if this method suits it.
pub(in crate::conv) fn transform(weight: &Tensor, stride: (usize, usize)) -> Result<Option<Tensor>> {
    let (outputs, inputs, down, across) = weight.dims4()?;
    if (down, across, stride) != (3, 3, (1, 1)) || inputs < LEAST_INPUTS || inputs * outputs > MOST_PAIRS {
        return Ok(None);
    }
    let spread = |[a, b, c]: [f64; 3]| {
        let (even, odd) = (a / 24.0 + c / 6.0, b / 12.0);
        [a / 4.0, -(a + b + c) / 6.0, -(a - b + c) / 6.0, even + odd, even - odd, c]
    };
    let mut terms = Vec::new();
    for filter in weight.flatten_all()?.to_vec1::<f32>()?.chunks(9) {
        let columns = [0, 1, 2].map(|x| spread([0, 3, 6].map(|y| filter[y + x].into())));
        terms.extend((0..IN).flat_map(|y| spread(columns.map(|column| column[y]))).map(|term| term as f32));
    }
    Tensor::from_vec(terms, (outputs, inputs, IN, IN), &Device::Cpu).map(Some)
}

#[inline(always)]
fn forth<S: Simd>([a, b, c, d, e, f]: [Floats<S>; IN]) -> [Floats<S>; IN] {
    let (four, minus_four, minus_five) = (a.all(4.0), a.all(-4.0), a.all(-5.0));
    let (even, odd) = (c.mul_add(minus_four, e), b.mul_add(minus_four, d));
    let (near, far) = (e - c, (d - b) * 2.0);
    let (first, last) =
        (a.mul_add(four, c.mul_add(minus_five, e)), b.mul_add(four, d.mul_add(minus_five, f)));
    [first, even + odd, even - odd, near + far, near - far, last]
}

#[inline(always)]
fn back<S: Simd>([a, b, c, d, e, f]: [Floats<S>; IN]) -> [Floats<S>; OUT] {
    let (near_even, near_odd, far_even, far_odd) = (b + c, b - c, d + e, d - e);
    [
        a + near_even + far_even,
        far_odd.mul_add(a.all(2.0), near_odd),
        far_even.mul_add(a.all(4.0), near_even),
        far_odd.mul_add(a.all(8.0), near_odd) + f,
    ]
}

pub(in crate::conv) fn winograd(job: &Job, out: &mut [f32]) {
    let (height, length) = (job.windows.output.0, job.windows.output.1 * job.packed.outputs);
    out.par_chunks_mut(height * length).enumerate().for_each(|(image, out)| {
        out.par_chunks_mut(OUT * length).enumerate().for_each(|(index, out)| {
            let band = Band { job, image, top: index * OUT };
            SCRATCH.with_borrow_mut(|scratch| band.fill(scratch, out));
        });
    });
}

/// One row of patches.
struct Band<'a> {
    job: &'a Job<'a>,
    image: usize,
    top: usize,
}

impl Band<'_> {
    fn fill(&self, scratch: &mut Scratch, out: &mut [f32]) {
        let (job, isa) = (self.job, self.job.packed.isa);
        let (inputs, columns) = (job.windows.channels, job.packed.bias.len());
        // Scratch is `[patches, terms, channels]`. A spare vector staggers the patches over the cache's sets.
        let padded = inputs.next_multiple_of(isa.lanes());
        let [terms_stride, sums_stride] = [padded, columns].map(|width| IN * IN * width + isa.lanes());
        let terms = scratch.strip.take(PATCHES * terms_stride);
        let sums = scratch.sums.take(PATCHES * sums_stride);
        let across = job.windows.output.1.div_ceil(OUT);
        for first in (0..across).step_by(PATCHES) {
            let patches = first..across.min(first + PATCHES);
            vectorized!(isa, |simd| for (patch, to) in patches.clone().zip(terms.chunks_mut(terms_stride)) {
                self.read(simd, patch * OUT, to, padded);
            });
            for term in 0..IN * IN {
                self.prefetch(term / IN, patches.end * OUT + term % IN * SHARE);
                let (data, rows) = (&terms[term * padded..], patches.len());
                let left = Matrix { data, rows, columns: inputs, row_stride: terms_stride, column_stride: 1 };
                let right = job.weights(term * inputs, 0, columns);
                multiply(isa, left, right, &mut sums[term * columns..], sums_stride, false);
            }
            vectorized!(isa, |simd| for (patch, sums) in patches.zip(sums.chunks(sums_stride)) {
                self.write(simd, patch * OUT, sums, out);
            });
        }
    }

    /// Asks for some pixels of the band's input. Transforms read six rows at once, a vector here and a vector
    /// there, which the processor does not foresee.
    fn prefetch(&self, y: usize, column: usize) {
        let windows = &self.job.windows;
        let row = (self.image * windows.input.0 + self.top + y).saturating_sub(windows.padding.0);
        let data = self.job.x.get(windows.place(row, column)..).unwrap_or_default();
        Matrix { data, rows: 1, columns: SHARE * windows.channels, row_stride: 0, column_stride: 1 }
            .prefetch(0);
    }

    /// Transforms the input of the patch whose output starts at column `left`.
    #[inline(always)]
    fn read<S: Simd>(&self, simd: S, left: usize, to: &mut [f32], padded: usize) {
        let windows = &self.job.windows;
        let mut pixels = [[&ZEROS[..]; IN]; IN];
        for y in 0..IN {
            for x in 0..IN {
                let row = (self.top + y).wrapping_sub(windows.padding.0);
                let column = (left + x).wrapping_sub(windows.padding.1);
                if row < windows.input.0 && column < windows.input.1 {
                    pixels[y][x] = &self.job.x[windows.place(self.image * windows.input.0 + row, column)..];
                }
            }
        }
        for vector in 0..padded / S::F32_LANES {
            let (channel, mut rows) = (vector * S::F32_LANES, [[Floats::splat(simd, 0.0); IN]; IN]);
            for y in 0..IN {
                let mut row = rows[y];
                for x in 0..IN {
                    row[x] = load(simd, pixels[y][x], channel);
                }
                rows[y] = forth(row);
            }
            for x in 0..IN {
                let column = forth([rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]]);
                for y in 0..IN {
                    column[y].store(&mut to[(y * IN + x) * padded + channel..]);
                }
            }
        }
    }

    #[inline(always)]
    fn write<S: Simd>(&self, simd: S, left: usize, sums: &[f32], out: &mut [f32]) {
        let (job, bias) = (self.job, &self.job.packed.bias);
        let length = job.windows.output.1 * job.packed.outputs;
        for channel in vectors::<S>(bias.len()) {
            let (bias, width) = (Floats::load(simd, &bias[channel..]), bias.len());
            let mut rows = [[bias; IN]; OUT];
            for x in 0..IN {
                let mut column = [bias; IN];
                for y in 0..IN {
                    column[y] = Floats::load(simd, &sums[(y * IN + x) * width + channel..]);
                }
                [rows[0][x], rows[1][x], rows[2][x], rows[3][x]] = back(column);
            }
            for (y, out) in out.chunks_mut(length).enumerate() {
                let ([a, b, c, d], row) = (back(rows[y]), self.image * job.windows.output.0 + self.top + y);
                let place = left * job.packed.outputs + channel;
                job.finish([a + bias, b + bias, c + bias, d + bias], out, row * length, place);
            }
        }
    }
}
