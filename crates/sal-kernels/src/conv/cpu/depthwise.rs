//! A convolution of each channel by itself, with a SIMD lane for each channel.

use pulp::Simd;
use rayon::prelude::*;

use super::{Inside, Job, load, store};
use crate::host::{Floats, rows_per_task, vectorized};

/// The pixels that share each load of a weight. Their sums also hide the latency of a multiply-add.
const RUN: usize = 8;

pub(in crate::conv) fn depthwise(job: &Job, out: &mut [f32]) {
    let length = job.windows.output.1 * job.windows.channels;
    out.par_chunks_mut(length).enumerate().with_min_len(rows_per_task(length)).for_each(|(index, out)| {
        let row = Row { job, down: job.windows.down(index), start: index * length };
        vectorized!(job.packed.isa, |simd| row.fill(simd, out))
    });
}

struct Row<'a> {
    job: &'a Job<'a>,
    down: Inside,
    /// Where the row lies in the whole output.
    start: usize,
}

impl Row<'_> {
    #[inline(always)]
    fn fill<S: Simd>(&self, simd: S, out: &mut [f32]) {
        let windows = &self.job.windows;
        let mut column = 0;
        while column < windows.output.1 {
            // Near the end of the row, a run that starts a little earlier still beats single pixels.
            let back = (0..RUN - 1).take(column + 1).find(|back| self.is_clear::<S>(column - back));
            if let Some(back) = back {
                self.pixels::<S, RUN>(simd, column - back, out);
                column += RUN - back;
            } else {
                self.pixels::<S, 1>(simd, column, out);
                column += 1;
            }
        }
    }

    /// Whether a run from `column` meets no padding at its sides, and has whole vectors to read.
    #[inline(always)]
    fn is_clear<S: Simd>(&self, column: usize) -> bool {
        let (windows, last) = (&self.job.windows, column + RUN - 1);
        let whole = |column| windows.across(column).taps.len() == windows.size.1;
        last < windows.output.1 && whole(column) && whole(last) && {
            let bottom = self.down.first + self.down.taps.len() - 1;
            let pixel = windows.place(bottom, windows.across(last).first + windows.size.1 - 1);
            pixel + windows.channels.next_multiple_of(S::F32_LANES) <= self.job.x.len()
        }
    }

    /// Fills one pixel, or a run of them that [`Self::is_clear`] has passed.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    fn pixels<S: Simd, const COUNT: usize>(&self, simd: S, column: usize, out: &mut [f32]) {
        let (job, packed, windows) = (self.job, self.job.packed, &self.job.windows);
        let (across, channels) = (windows.across(column), windows.channels);
        let (vectors, step) = (channels.div_ceil(S::F32_LANES), windows.stride.1 * channels);
        for turn in 0..vectors {
            // The last vector goes first, because it may run on into the next pixel.
            let channel = if turn == 0 { vectors - 1 } else { turn - 1 } * S::F32_LANES;
            // A panel is a power of two wide, unless it is the only one.
            let within = channel & (packed.width.next_power_of_two() - 1);
            let panel = channel >> packed.width.next_power_of_two().trailing_zeros();
            let weights = &job.panels[panel * packed.panel_stride + within..];
            let mut sums = [Floats::load(simd, &packed.bias[channel..]); COUNT];
            for (row, down) in (self.down.first..).zip(self.down.taps.clone()) {
                let mut place = windows.place(row, across.first) + channel;
                for tap in across.taps.clone() {
                    let weight = Floats::load(simd, &weights[(down * windows.size.1 + tap) * packed.width..]);
                    for pixel in 0..COUNT {
                        let value = if COUNT == 1 {
                            load(simd, &job.x[place..])
                        } else {
                            let from = job.x.as_ptr().wrapping_add(place + pixel * step).cast::<S::f32s>();
                            // SAFETY: `is_clear` found the run's last vector inside the input.
                            Floats(simd, unsafe { from.read_unaligned() })
                        };
                        sums[pixel] = value.mul_add(weight, sums[pixel]);
                    }
                    place += channels;
                }
            }
            for pixel in 0..COUNT {
                let place = (column + pixel) * channels + channel;
                store(job.finish(sums[pixel], self.start + place), &mut out[place..]);
            }
        }
    }
}
