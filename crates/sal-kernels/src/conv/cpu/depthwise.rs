//! A convolution of each channel by itself, with a SIMD lane for each channel.
#![allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]

use pulp::Simd;
use rayon::prelude::*;

use super::{Inside, Job, RUN, load, vectors};
use crate::host::{Floats, rows_per_task, vectorized};

pub(in crate::conv) fn depthwise(job: &Job, out: &mut [f32]) {
    let length = job.windows.output.1 * job.windows.channels;
    out.par_chunks_mut(length).enumerate().with_min_len(rows_per_task(length)).for_each(|(index, out)| {
        let row = Row { job, down: job.windows.down(index), start: index * length };
        // With a constant width and stride, neighbouring pixels share their loads.
        match (job.windows.size.1, job.windows.stride.1) {
            (3, 1) => vectorized!(job.packed.isa, |simd| row.fill(simd, 3, 1, out)),
            (5, 1) => vectorized!(job.packed.isa, |simd| row.fill(simd, 5, 1, out)),
            (width, stride) => vectorized!(job.packed.isa, |simd| row.fill(simd, width, stride, out)),
        }
    });
}

struct Row<'a> {
    job: &'a Job<'a>,
    down: Inside,
    /// Where the row lies in the whole output.
    start: usize,
}

impl Row<'_> {
    /// `width` and `stride` are the window's.
    #[inline(always)]
    fn fill<S: Simd>(&self, simd: S, width: usize, stride: usize, out: &mut [f32]) {
        let windows = &self.job.windows;
        let (mut clear, bottom) = (windows.unpadded(), self.down.first + self.down.taps.len() - 1);
        // A run reads whole vectors, which the input's last pixels may not have.
        let reach = |column| {
            windows.place(bottom, windows.across(column).first + width - 1)
                + windows.channels.next_multiple_of(S::F32_LANES)
        };
        while !clear.is_empty() && reach(clear.end - 1) > self.job.x.len() {
            clear.end -= 1;
        }
        let mut column = 0;
        while column < windows.output.1 {
            if clear.len() >= RUN && clear.contains(&column) {
                // The last run starts early, which still beats single pixels.
                column = column.min(clear.end - RUN);
                let across = Inside { taps: 0..width, first: column * stride - windows.padding.1 };
                self.pixels::<S, RUN>(simd, column, across, stride, out);
                column += RUN;
            } else {
                self.pixels::<S, 1>(simd, column, windows.across(column), stride, out);
                column += 1;
            }
        }
    }

    /// Fills one pixel, or a run of those that [`Self::fill`] has found clear.
    #[inline(always)]
    fn pixels<S: Simd, const COUNT: usize>(
        &self,
        simd: S,
        column: usize,
        across: Inside,
        stride: usize,
        out: &mut [f32],
    ) {
        let (job, packed, windows) = (self.job, self.job.packed, &self.job.windows);
        // A panel is a power of two wide, unless it is the only one.
        let (channels, shift) = (windows.channels, packed.width.next_power_of_two().trailing_zeros());
        for channel in vectors::<S>(channels) {
            let first = (channel >> shift) * packed.panel_stride + (channel & ((1 << shift) - 1));
            let mut sums = [Floats::load(simd, &packed.bias[channel..]); COUNT];
            for (row, down) in (self.down.first..).zip(self.down.taps.clone()) {
                let place = windows.place(row, across.first) + channel;
                let weights =
                    &job.panels[first + (down * windows.size.1 + across.taps.start) * packed.width..];
                for tap in 0..across.taps.len() {
                    let weight = load(simd, weights, tap * packed.width);
                    for pixel in 0..COUNT {
                        let place = place + (pixel * stride + tap) * channels;
                        let value = if COUNT == 1 {
                            load(simd, job.x, place)
                        } else {
                            // SAFETY: `fill` found the last vector of the row's last run inside the input.
                            Floats(simd, unsafe {
                                job.x.as_ptr().add(place).cast::<S::f32s>().read_unaligned()
                            })
                        };
                        sums[pixel] = value.mul_add(weight, sums[pixel]);
                    }
                }
            }
            job.finish(sums, out, self.start, column * channels + channel);
        }
    }
}
