//! A convolution as a product on the shared register tile, with a row for each output pixel.
//!
//! Windows are gathered a strip at a time, and sums wait in scratch space for the bias and activation. Both
//! stay in the cache, so memory sees one read of the input and one write of the output.

use std::ops::Range;

use pulp::Simd;
use rayon::prelude::*;

use super::{Job, RUN, SCRATCH, Scratch, Windows, load, vectors};
use crate::host::{Floats, Matrix, TILE_ROWS, multiply, rows_per_task, vectorized};

/// The most pixels that share one pass over the weights.
const PIXELS: usize = 16 * TILE_ROWS;
/// The pixels whose windows are gathered at a time.
const STRIP: usize = 4 * TILE_ROWS;
/// The most columns and rows in a block of weights, which stays in the L2 cache.
const COLUMNS: usize = 256;
const DEPTH: usize = 320;

/// Consecutive values of a window: several whole rows of it, or a piece of one.
struct Part {
    rows: Range<usize>,
    within: Range<usize>,
}

/// Rows of the window that only ever meet padding, as on an image one pixel high, are left out.
fn parts(windows: &Windows) -> Vec<Part> {
    let (top, bottom) = (windows.down(windows.output.0 - 1).taps.start, windows.down(0).taps.end);
    let span = windows.size.1 * windows.channels;
    let (rows, length) = ((DEPTH / span).max(1), span.div_ceil(span.div_ceil(DEPTH)));
    let pieces = |row: usize| {
        let part =
            move |from| Part { rows: row..bottom.min(row + rows), within: from..span.min(from + length) };
        (0..span).step_by(length).map(part)
    };
    (top..bottom).step_by(rows).flat_map(pieces).collect()
}

pub(in crate::conv) fn dense(job: &Job, out: &mut [f32]) {
    let (outputs, parts) = (job.packed.outputs, parts(&job.windows));
    let share = (out.len() / outputs).div_ceil(rayon::current_num_threads());
    let pixels = share.next_multiple_of(2 * STRIP).min(PIXELS);
    let tasks = out.par_chunks_mut(pixels * outputs).enumerate();
    let work = pixels * (outputs + job.windows.size.0 * job.windows.size.1 * job.windows.channels);
    tasks.with_min_len(rows_per_task(work)).for_each(|(task, out)| {
        SCRATCH.with_borrow_mut(|scratch| {
            // The last block may run on into the next pixel, so it comes first.
            for column in (0..outputs).step_by(COLUMNS).rev() {
                block(job, &parts, scratch, task * pixels, column, out);
            }
        });
    });
}

/// Fills up to [`COLUMNS`] channels of the pixels in `out`, the first of which is `first`.
fn block(job: &Job, parts: &[Part], scratch: &mut Scratch, first: usize, column: usize, out: &mut [f32]) {
    let (packed, windows) = (job.packed, &job.windows);
    let (isa, outputs, span) = (packed.isa, packed.outputs, windows.size.1 * windows.channels);
    let (pixels, columns) = (out.len() / outputs, COLUMNS.min(packed.bias.len() - column));
    let sums = scratch.sums.take(pixels.next_multiple_of(RUN) * columns);
    for (index, part) in parts.iter().enumerate() {
        let (from, depth) = (part.rows.start * span + part.within.start, part.rows.len() * part.within.len());
        let right = job.weights(from, column, columns);
        if windows.size == (1, 1) && windows.stride == (1, 1) {
            let data = &job.x[first * span + from..];
            let left = Matrix { data, rows: pixels, columns: depth, row_stride: span, column_stride: 1 };
            multiply(isa, left, right, sums, columns, index > 0);
            continue;
        }
        for pixel in (0..pixels).step_by(STRIP) {
            let (rows, row_stride) = (STRIP.min(pixels - pixel), depth + isa.lanes());
            let data = scratch.strip.take(rows * row_stride);
            vectorized!(isa, |simd| gather(simd, job, part, first + pixel, data, row_stride));
            let left = Matrix { data, rows, columns: depth, row_stride, column_stride: 1 };
            multiply(isa, left, right, &mut sums[pixel * columns..], columns, index > 0);
        }
    }
    vectorized!(isa, |simd| finish(simd, job, sums, column..column + columns, out, first * outputs))
}

/// Turns a block's sums, for whole runs of pixels, into those channels of `out`.
#[inline(always)]
fn finish<S: Simd>(simd: S, job: &Job, sums: &[f32], channels: Range<usize>, out: &mut [f32], start: usize) {
    let (columns, bias) = (channels.len(), &job.packed.bias[channels.start..]);
    for (run, sums) in sums.chunks_exact(RUN * columns).enumerate() {
        for column in vectors::<S>(columns) {
            let mut values = [Floats::load(simd, &bias[column..]); RUN];
            for (pixel, value) in values.iter_mut().enumerate() {
                *value = *value + Floats::load(simd, &sums[pixel * columns + column..]);
            }
            job.finish(values, out, start, run * RUN * job.packed.outputs + channels.start + column);
        }
    }
}

/// Copies one part of each pixel's window, from pixel `first` on, to a row of `to` with a vector to spare.
#[inline(always)]
fn gather<S: Simd>(simd: S, job: &Job, part: &Part, mut first: usize, mut to: &mut [f32], stride: usize) {
    let (windows, within, unpadded) = (&job.windows, &part.within, job.windows.unpadded());
    while !to.is_empty() {
        let (down, column) = (windows.down(first / windows.output.1), first % windows.output.1);
        // Pixels away from the sides are taken together, and the others one by one.
        let count =
            if unpadded.contains(&column) { (unpadded.end - column).min(to.len() / stride) } else { 1 };
        let (pixels, rest) = to.split_at_mut(count * stride);
        let across = windows.across(column);
        let skipped = across.taps.start * windows.channels;
        let inside = skipped.max(within.start)..(across.taps.end * windows.channels).min(within.end);
        for (index, tap) in part.rows.clone().enumerate() {
            let (at, blank) = (index * within.len(), inside.is_empty() || !down.taps.contains(&tap));
            if blank || inside.len() < within.len() {
                pixels.chunks_exact_mut(stride).for_each(|pixel| pixel[at..][..within.len()].fill(0.0));
            }
            if blank {
                continue;
            }
            let mut from =
                windows.place(down.first + tap - down.taps.start, across.first) + inside.start - skipped;
            if inside.len() < within.len() {
                let to = &mut pixels[at + inside.start - within.start..][..inside.len()];
                to.copy_from_slice(&job.x[from..][..inside.len()]);
                continue;
            }
            for pixel in pixels.chunks_exact_mut(stride) {
                for vector in 0..within.len().div_ceil(S::F32_LANES) {
                    let offset = vector * S::F32_LANES;
                    load(simd, job.x, from + offset).store(&mut pixel[at + offset..]);
                }
                from += windows.stride.1 * windows.channels;
            }
        }
        (first, to) = (first + count, rest);
    }
}
