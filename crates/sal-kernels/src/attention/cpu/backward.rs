//! The backward pass: each tile's weights are recomputed, and five products give all gradients.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::rows::{BiasRows, Table};
use super::{Block, KEYS, Problem, QUERIES, SCRATCH, Scratch, Task, by_biases};
use crate::attention::{Attention, Gradients, Inputs, Output};
use crate::host::{self, Bits, Disjoint, Floats, Isa, Matrix, Read, each, vectorized};

/// Rows of an output that tasks write a head at a time.
#[derive(Clone, Copy)]
struct Target<'a> {
    data: Disjoint<'a>,
    first_column: usize,
    stride: usize,
}

struct Pass<'a> {
    problem: Problem<'a>,
    values: Matrix<'a>,
    d_values: Matrix<'a>,
    log_sums: &'a [f32],
}

pub(in crate::attention) fn backward(
    isa: Isa,
    op: &Attention,
    inputs: &Inputs,
    output: &Output,
    d_values: &Tensor,
) -> Result<Gradients> {
    let (queries, keys_values) = (inputs.queries()?, inputs.keys_values()?);
    let (values, d_values) = (output.values.contiguous()?, d_values.contiguous()?);
    let ((rows, width), keys) = (queries.dims2()?, op.layout.keys());
    let [queries, keys_values, values, d_values, log_sums] =
        [&queries, &keys_values, &values, &d_values, &output.log_sums].map(Read::new);
    let pass = Pass {
        problem: Problem::new(isa, op, queries.matrix()?, keys_values.matrix()?)?,
        values: values.matrix()?,
        d_values: d_values.matrix()?,
        log_sums: log_sums.slice()?,
    };
    // Tasks write every key of their groups. Keys that no query sees have no gradient.
    let unseen = op.layout.groups().iter().map(|group| group.keys.len()).sum::<usize>() < keys;
    let cleared = |data: &mut [f32]| {
        if unseen {
            data.fill(0.0);
        }
    };
    let (inputs, sums) = match inputs {
        Inputs::Fused(_) => {
            let (all, sums) = host::create((rows, 3 * width), |all| {
                cleared(all);
                let queries = Target { data: Disjoint::new(all), first_column: 0, stride: 3 * width };
                Ok(pass.run(queries, Target { first_column: width, ..queries }))
            })?;
            (Inputs::Fused(all), sums)
        }
        Inputs::Split { .. } => {
            let (queries, (keys_values, sums)) = host::create((rows, width), |queries| {
                host::create((keys, 2 * width), |keys_values| {
                    cleared(keys_values);
                    let target = |data, stride| Target { data: Disjoint::new(data), first_column: 0, stride };
                    Ok(pass.run(target(queries, width), target(keys_values, 2 * width)))
                })
            })?;
            (Inputs::Split { queries, keys_values }, sums)
        }
    };
    let tables =
        pass.problem.tables.iter().enumerate().map(|(index, table)| table_gradient(table, index, &sums));
    Ok(Gradients { inputs, tables: tables.collect::<Result<_>>()? })
}

/// Adds up the tasks' sums in order, then folds differences of codes into buckets.
fn table_gradient(table: &Table, index: usize, sums: &[Vec<Vec<f32>>]) -> Result<Tensor> {
    let (rows, heads) = table.bias.table.dims2()?;
    let mut gradient = vec![0f32; rows * heads];
    for head in 0..heads {
        let mut total = vec![0f32; table.entries()];
        for task in sums.iter().skip(head).step_by(heads) {
            total.iter_mut().zip(&task[index]).for_each(|(total, sum)| *total += sum);
        }
        for (&row, sum) in table.bias.buckets.rows().iter().zip(total) {
            gradient[row as usize * heads + head] += sum;
        }
    }
    Tensor::from_vec(gradient, (rows, heads), &Device::Cpu)
}

/// What the softmax's backward pass needs of each query.
struct Statistics {
    /// Infinite in spare lanes, whose weights are then zero.
    log_sum: [f32; QUERIES],
    /// The output's dot product with its gradient: the weighted mean of the weights' gradients.
    mean: [f32; QUERIES],
}

impl Pass<'_> {
    /// Returns each task's gradient sums for each table's entries.
    fn run(&self, d_queries: Target, d_keys_values: Target) -> Vec<Vec<Vec<f32>>> {
        let tasks = (0..self.problem.tasks()).into_par_iter().with_max_len(1);
        tasks
            .map(|index| {
                SCRATCH.with_borrow_mut(|scratch| self.task(index, scratch, d_queries, d_keys_values))
            })
            .collect()
    }

    fn task(
        &self,
        index: usize,
        scratch: &mut Scratch,
        all_queries: Target,
        all_keys: Target,
    ) -> Vec<Vec<f32>> {
        let (problem, padded) = (&self.problem, self.problem.padded);
        let [keys, values, queries, lanes, weights, d_queries, d_keys, d_values, d_out, d_lanes, d_scores, _] =
            &mut scratch.floats;
        let task = Task::new(problem, index, keys, values);
        let (d_keys, d_values) = (d_keys.zeros(task.keys.len()), d_values.zeros(task.keys.len()));
        let (weights, d_scores) = (weights.take(KEYS * QUERIES), d_scores.take(KEYS * QUERIES));
        let mut sums: Vec<Vec<f32>> = problem.tables.iter().map(|table| vec![0.0; table.entries()]).collect();
        for block in task.blocks() {
            let queries =
                problem.copy_head(problem.queries, &block.queries, task.head, problem.op.scale, queries);
            // Dropout's scale rides on the output's gradient.
            let d_out = problem.copy_head(self.d_values, &block.queries, task.head, task.keep_scale(), d_out);
            let (lanes, d_lanes) = (problem.to_lanes(queries, lanes), problem.to_lanes(d_out, d_lanes));
            let statistics = self.statistics(&block, task.head);
            let biases = task.prepare_biases(&block, &mut scratch.biases, true);
            let d_queries = d_queries.zeros(queries.len());
            for keys in block.tiles() {
                task.products(task.keys, &keys, lanes, weights);
                task.products(task.values, &keys, d_lanes, d_scores);
                vectorized!(problem.isa, |simd| {
                    by_biases!(
                        &mut *biases,
                        differentiate(simd, &task, &block, &keys, &statistics, [weights, d_scores])
                    )
                });
                let (from, d_scores) = (keys.start * padded, block.tile(d_scores, &keys));
                problem.add_product(block.tile(weights, &keys), d_out, &mut d_values[from..]);
                problem.add_product(d_scores, queries, &mut d_keys[from..]);
                problem.add_product(d_scores.transposed(), &task.keys[from..], d_queries);
            }
            biases.iter_mut().for_each(|rows| rows.collect(&mut sums[rows.index]));
            self.store(d_queries, problem.op.scale, all_queries, block.queries.start, task.head);
        }
        self.store(d_keys, 1.0, all_keys, task.group.keys.start, task.head);
        self.store(d_values, 1.0, all_keys, task.group.keys.start, problem.op.heads + task.head);
        sums
    }

    fn statistics(&self, block: &Block, head: usize) -> Statistics {
        let width = self.problem.head_width;
        let mut statistics = Statistics { log_sum: [f32::INFINITY; QUERIES], mean: [0.0; QUERIES] };
        vectorized!(self.problem.isa, |simd| for (lane, query) in block.queries.clone().enumerate() {
            let (values, d_values) =
                (&self.values.row(query)[head * width..], &self.d_values.row(query)[head * width..]);
            let mut dot = Floats::splat(simd, 0.0);
            each(
                simd,
                width,
                #[inline(always)]
                |at| dot = at.get(values).mul_add(at.get(d_values), dot),
            );
            statistics.mean[lane] = dot.sum();
            statistics.log_sum[lane] = self.log_sums[head * self.values.rows + query];
        });
        statistics
    }

    /// Writes scratch rows to one head's columns of an output.
    fn store(&self, rows: &[f32], scale: f32, target: Target, first_row: usize, head: usize) {
        let width = self.problem.head_width;
        vectorized!(
            self.problem.isa,
            |simd| for (row, from) in rows.chunks(self.problem.padded).enumerate() {
                // SAFETY: a query is in one span and a key in one group, so only this task has this head of them.
                let to = unsafe {
                    target
                        .data
                        .part((first_row + row) * target.stride + target.first_column + head * width, width)
                };
                each(
                    simd,
                    width,
                    #[inline(always)]
                    |at| at.set(to, at.get(from) * scale),
                );
            }
        )
    }
}

/// Turns a tile of products into the weights that dropout kept, and a tile of those weights'
/// gradients into the scores' gradients, which are also the biases'.
#[inline(always)]
fn differentiate<S: Simd, const BIASES: usize>(
    biases: [&mut BiasRows; BIASES],
    simd: S,
    task: &Task,
    block: &Block,
    keys: &Range<usize>,
    statistics: &Statistics,
    tiles: [&mut [f32]; 2],
) {
    let mut biases = biases.map(|rows| rows.borrow(true));
    let [weights, d_scores] = tiles.map(|tile| tile.as_chunks_mut::<QUERIES>().0);
    let lanes = block.queries.len().min(QUERIES);
    for (key, (weights, d_scores)) in keys.clone().zip(weights.iter_mut().zip(d_scores)) {
        let mut rows = [&[][..]; BIASES];
        for (row, bias) in rows.iter_mut().zip(&biases) {
            *row = bias.values(key);
        }
        let dropout = task.dropout.as_ref().map(|(hash, keys)| (*hash, keys[key]));
        for lane in (0..QUERIES).step_by(S::F32_LANES).take_while(|&lane| lane < lanes) {
            let score = block.score(Floats::load(simd, &weights[lane..]), rows, key, lane);
            let weight = (score - Floats::load(simd, &statistics.log_sum[lane..])).exp();
            let kept = match dropout {
                Some((hash, key)) => hash.keep(key, Bits::load(&block.hashes[lane..]), weight),
                None => weight,
            };
            let d_score = kept * Floats::load(simd, &d_scores[lane..])
                - weight * Floats::load(simd, &statistics.mean[lane..]);
            kept.store(&mut weights[lane..]);
            d_score.store(&mut d_scores[lane..]);
            for bias in &mut biases {
                let sums = &mut bias.gradients(key)[lane..];
                (Floats::load(simd, sums) + d_score).store(sums);
            }
        }
    }
}
