//! A convolution as a product on the shared register tile, with a row for each output pixel.
//!
//! Windows are gathered a strip at a time, and sums wait in scratch space for the bias and activation. Both
//! stay in the cache, so memory sees one read of the input and one write of the output.

use std::cell::RefCell;
use std::ops::Range;

use rayon::prelude::*;

use super::{Job, Windows, load, store};
use crate::host::{Aligned, Floats, Matrix, Right, TILE_ROWS, multiply, rows_per_task, vectorized};

/// The most pixels that share one pass over the weights.
const PIXELS: usize = 16 * TILE_ROWS;
/// The pixels whose windows are gathered at a time.
const STRIP: usize = 4 * TILE_ROWS;
/// The most columns and rows in a block of weights, which stays in the L2 cache.
const COLUMNS: usize = 256;
const DEPTH: usize = 320;

#[derive(Default)]
struct Scratch {
    strip: Aligned,
    sums: Aligned,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

/// Consecutive values of a window: several whole rows of it, or a piece of one.
struct Part {
    rows: Range<usize>,
    within: Range<usize>,
}

fn parts(windows: &Windows) -> Vec<Part> {
    let (height, span) = (windows.size.0, windows.size.1 * windows.channels);
    let (rows, length) = ((DEPTH / span).max(1), span.div_ceil(span.div_ceil(DEPTH)));
    let pieces = |row: usize| {
        let part =
            move |from| Part { rows: row..height.min(row + rows), within: from..span.min(from + length) };
        (0..span).step_by(length).map(part)
    };
    (0..height).step_by(rows).flat_map(pieces).collect()
}

pub(in crate::conv) fn dense(job: &Job, out: &mut [f32]) {
    let (outputs, parts) = (job.packed.outputs, parts(&job.windows));
    let share = (out.len() / outputs).div_ceil(rayon::current_num_threads());
    let pixels = share.next_multiple_of(2 * STRIP).min(PIXELS);
    let tasks = out.par_chunks_mut(pixels * outputs).enumerate();
    let work = pixels * (outputs + job.windows.size.0 * job.windows.size.1 * job.windows.channels);
    tasks.with_min_len(rows_per_task(work)).for_each(|(task, out)| {
        SCRATCH.with_borrow_mut(|scratch| {
            for column in (0..outputs).step_by(COLUMNS) {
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
    let sums = scratch.sums.take(pixels * columns);
    for (index, part) in parts.iter().enumerate() {
        let (from, depth) = (part.rows.start * span + part.within.start, part.rows.len() * part.within.len());
        let data = &job.panels[column / packed.width * packed.panel_stride + from * packed.width..];
        let right = Right { data, columns, row_stride: packed.width, panel_stride: packed.panel_stride };
        if windows.size == (1, 1) && windows.stride == (1, 1) {
            let data = &job.x[first * span + from..];
            let left = Matrix { data, rows: pixels, columns: depth, row_stride: span, column_stride: 1 };
            multiply(isa, left, right, sums, columns, index > 0);
            continue;
        }
        for pixel in (0..pixels).step_by(STRIP) {
            let rows = STRIP.min(pixels - pixel);
            let data = scratch.strip.take(rows * depth + isa.lanes());
            gather(job, part, first + pixel..first + pixel + rows, data);
            let left = Matrix { data, rows, columns: depth, row_stride: depth, column_stride: 1 };
            multiply(isa, left, right, &mut sums[pixel * columns..], columns, index > 0);
        }
    }

    let (bias, lanes) = (&packed.bias[column..][..columns], isa.lanes());
    vectorized!(isa, |simd| for (pixel, sums) in sums.chunks_exact(columns).enumerate() {
        // After an earlier block, the next pixel's first channels are already there.
        let end = if column == 0 { out.len() } else { (pixel + 1) * outputs };
        let mut channel = 0;
        while channel < columns {
            let sum = Floats::load(simd, &sums[channel..]) + Floats::load(simd, &bias[channel..]);
            let place = pixel * outputs + column + channel;
            store(job.finish(sum, first * outputs + place), &mut out[place..end]);
            channel += lanes;
        }
    })
}

/// Copies one part of each pixel's window to `to`, which has a vector to spare.
fn gather(job: &Job, part: &Part, pixels: Range<usize>, to: &mut [f32]) {
    let (windows, within) = (&job.windows, &part.within);
    let (mut row, mut column) = (pixels.start / windows.output.1, pixels.start % windows.output.1);
    let (mut down, mut at) = (windows.down(row), 0);
    vectorized!(job.packed.isa, |simd| for _ in pixels {
        if column == windows.output.1 {
            (row, column, down) = (row + 1, 0, windows.down(row + 1));
        }
        let across = windows.across(column);
        let skipped = across.taps.start * windows.channels;
        let inside = skipped.max(within.start)..(across.taps.end * windows.channels).min(within.end);
        for tap in part.rows.clone() {
            let to = &mut to[at..];
            at += within.len();
            if inside.is_empty() || !down.taps.contains(&tap) {
                to[..within.len()].fill(0.0);
                continue;
            }
            let start = windows.place(down.first + tap - down.taps.start, across.first);
            let from = &job.x[start + inside.start - skipped..];
            if inside.len() < within.len() {
                to[..within.len()].fill(0.0);
                to[inside.start - within.start..][..inside.len()].copy_from_slice(&from[..inside.len()]);
            } else {
                copy_vectors(simd, from, to, inside.len());
            }
        }
        column += 1;
    })
}

/// Copies `count` values, and those after them up to a whole vector.
#[inline(always)]
fn copy_vectors<S: pulp::Simd>(simd: S, from: &[f32], to: &mut [f32], count: usize) {
    for vector in 0..count.div_ceil(S::F32_LANES) {
        load(simd, &from[vector * S::F32_LANES..]).store(&mut to[vector * S::F32_LANES..]);
    }
}
