//! The forward pass: an online softmax over tiles of keys.

use std::ops::Range;

use candle_core::{DType, Result};
use half::bf16;
use pulp::Simd;
use rayon::prelude::*;

use super::rows::BiasRows;
use super::{Block, KEYS, Problem, QUERIES, SCRATCH, Scratch, Task, by_biases, check_adjacent, decode};
use crate::attention::{Attention, Inputs, Output};
use crate::host::{self, Bits, Disjoint, Floats, Isa, Read, each, vectorized};

pub(in crate::attention) fn forward(isa: Isa, op: &Attention, inputs: &Inputs) -> Result<Output> {
    let (queries, keys_values) = (inputs.queries()?, inputs.keys_values()?);
    let ((rows, width), dtype) = (queries.dims2()?, keys_values.dtype());
    check_adjacent([&queries, &keys_values].map(|x| x.stride()[1]))?;
    let (queries, keys_values) = (Read::new(&queries), Read::new(&keys_values));
    let (values, (log_sums, ())) = host::create((rows, width), |values| {
        host::create((op.heads, rows), |log_sums| {
            let (queries, out @ [values, log_sums]) =
                (queries.matrix()?, [values, log_sums].map(Disjoint::new));
            if dtype == DType::BF16 {
                return decode::run::<bf16>(isa, op, queries, keys_values.matrix_of()?, out);
            }
            if decode::suits(op) {
                return decode::run(isa, op, queries, keys_values.matrix()?, out);
            }
            let problem = Problem::new(isa, op, queries, keys_values.matrix()?)?;
            (0..problem.tasks()).into_par_iter().with_max_len(1).for_each(|index| {
                SCRATCH.with_borrow_mut(|scratch| task(&problem, index, scratch, values, log_sums));
            });
            Ok(())
        })
    })?;
    Ok(Output { values, log_sums })
}

/// Each query's softmax so far.
struct Running {
    top: [f32; QUERIES],
    sum: [f32; QUERIES],
    /// What the last tile's larger maximum multiplies earlier sums by.
    fade: [f32; QUERIES],
}

fn task(problem: &Problem, index: usize, scratch: &mut Scratch, values: Disjoint, log_sums: Disjoint) {
    let [keys, task_values, queries, lanes, tile, out, ..] = &mut scratch.floats;
    let task = Task::new(problem, index, keys, task_values);
    let (isa, padded, tile) = (problem.isa, problem.padded, tile.take(KEYS * QUERIES));
    for block in task.blocks() {
        let queries =
            problem.copy_head(problem.queries, &block.queries, task.head, problem.op.scale, queries);
        let lanes = problem.to_lanes(queries, lanes);
        let biases = task.prepare_biases(&block, &mut scratch.biases, false);
        let out = out.zeros(queries.len());
        let mut running = Running { top: [f32::MIN; QUERIES], sum: [0.0; QUERIES], fade: [0.0; QUERIES] };
        for keys in block.tiles() {
            task.products(task.keys, &keys, lanes, tile);
            vectorized!(isa, |simd| {
                by_biases!(&mut *biases, weigh(simd, &task, &block, &keys, tile, &mut running));
                for (row, &fade) in
                    out.chunks_mut(padded).zip(&running.fade).filter(|(_, fade)| **fade != 1.0)
                {
                    each(
                        simd,
                        padded,
                        #[inline(always)]
                        |at| at.set(row, at.get(row) * fade),
                    );
                }
            });
            problem.add_product(
                block.tile(tile, &keys).transposed(),
                &task.values[keys.start * padded..],
                out,
            );
        }
        vectorized!(isa, |simd| for (lane, (query, row)) in
            block.queries.clone().zip(out.chunks(padded)).enumerate()
        {
            let (width, queries) = (problem.head_width, problem.queries);
            // SAFETY: a query is in one span, so only this task has this head of it.
            let (to, log_sum) = unsafe {
                (
                    values.part(query * queries.columns + task.head * width, width),
                    log_sums.part(task.head * queries.rows + query, 1),
                )
            };
            let scale = task.keep_scale() / running.sum[lane];
            each(
                simd,
                width,
                #[inline(always)]
                |at| at.set(to, at.get(row) * scale),
            );
            log_sum[0] = running.top[lane] + running.sum[lane].ln();
        });
    }
}

/// Turns a tile of products into weights, not yet divided by their sum.
#[inline(always)]
fn weigh<S: Simd, const BIASES: usize>(
    biases: [&mut BiasRows; BIASES],
    simd: S,
    task: &Task,
    block: &Block,
    keys: &Range<usize>,
    tile: &mut [f32],
    running: &mut Running,
) {
    let biases = biases.map(|rows| rows.borrow(false));
    let (tile, _) = tile[..keys.len() * QUERIES].as_chunks_mut::<QUERIES>();
    for lane in (0..block.queries.len().min(QUERIES)).step_by(S::F32_LANES) {
        let before = Floats::load(simd, &running.top[lane..]);
        let mut top = before;
        for (key, row) in keys.clone().zip(tile.iter_mut()) {
            let mut rows = [&[][..]; BIASES];
            for (row, bias) in rows.iter_mut().zip(&biases) {
                *row = bias.values(key);
            }
            let score = block.score(Floats::load(simd, &row[lane..]), rows, key, lane);
            score.store(&mut row[lane..]);
            top = top.max(score);
        }
        let fade = (before - top).exp();
        let mut sum = top.all(0.0);
        let own = Bits::load(&block.hashes[lane..]);
        for (key, row) in keys.clone().zip(tile.iter_mut()) {
            let mut weight = (Floats::load(simd, &row[lane..]) - top).exp();
            sum = sum + weight;
            if let Some((hash, keys)) = &task.dropout {
                weight = hash.keep(keys[key], own, weight);
            }
            weight.store(&mut row[lane..]);
        }
        top.store(&mut running.top[lane..]);
        fade.store(&mut running.fade[lane..]);
        Floats::load(simd, &running.sum[lane..]).mul_add(fade, sum).store(&mut running.sum[lane..]);
    }
}
