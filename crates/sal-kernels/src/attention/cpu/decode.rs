//! The forward pass for decoding, where a span has too few queries to fill a vector.
//!
//! The work is then reading keys and values, so a task takes all heads of a span and reads each row
//! once, in order, where it lies.

use pulp::Simd;

use super::{Problem, Scratch};
use crate::attention::{Attention, Span};
use crate::host::{Disjoint, Floats, each};

const MOST_QUERIES: usize = 4;
/// Its scores take memory for every key, so longer spans are left to the tiles.
const MOST_KEYS: usize = 4096;

pub(super) fn suits(op: &Attention) -> bool {
    let small = |span: &Span| {
        span.queries.len() <= MOST_QUERIES && span.keys[0].len() <= MOST_KEYS && span.keys[1].is_empty()
    };
    op.dropout.is_none() && !op.layout.causal() && op.layout.spans().iter().all(small)
}

#[inline(always)]
pub(super) fn task<S: Simd>(
    simd: S,
    problem: &Problem,
    span: &Span,
    scratch: &mut Scratch,
    values: Disjoint,
    log_sums: Disjoint,
) {
    let (op, head_width, width, keys) =
        (problem.op, problem.head_width, problem.queries.columns, span.keys[0].clone());
    let (queries, count) = (span.queries.clone(), keys.len());
    let rows = problem.keys_values.part(keys.start, count, 0, 2 * width);
    // `[queries, heads, keys]`.
    let scores = scratch.floats[0].take(queries.len() * op.heads * count);
    for key in 0..count {
        rows.part(0, count, 0, width).prefetch(key + 2);
        for (query, scores) in queries.clone().zip(scores.chunks_exact_mut(op.heads * count)) {
            let heads = problem
                .queries
                .row(query)
                .chunks_exact(head_width)
                .zip(rows.row(key).chunks_exact(head_width));
            for (head, (query, row)) in heads.enumerate() {
                let mut dot = Floats::splat(simd, 0.0);
                each(
                    simd,
                    head_width,
                    #[inline(always)]
                    |at| dot = at.get(query).mul_add(at.get(row), dot),
                );
                scores[head * count + key] = dot.sum() * op.scale;
            }
        }
    }

    for (index, scores) in scores.chunks_exact_mut(count).enumerate() {
        let (query, head) = (queries.start + index / op.heads, index % op.heads);
        problem.tables.iter().for_each(|table| table.add(head, query, keys.clone(), scores));
        let (mut top, mut sum) = (Floats::splat(simd, f32::MIN), Floats::splat(simd, 0.0));
        each(
            simd,
            count,
            #[inline(always)]
            |at| top = top.max(at.get_or(scores, f32::MIN)),
        );
        let top = top.largest();
        each(
            simd,
            count,
            #[inline(always)]
            |at| {
                let weight = (at.get_or(scores, f32::NEG_INFINITY) - top).exp();
                at.set(scores, weight);
                sum = sum + weight;
            },
        );
        let sum = sum.sum();
        each(
            simd,
            count,
            #[inline(always)]
            |at| at.set(scores, at.get(scores) * sum.recip()),
        );
        // SAFETY: a query is in one span, so only this task has it.
        unsafe { log_sums.part(head * problem.queries.rows + query, 1)[0] = top + sum.ln() };
    }

    // SAFETY: as above.
    let out = unsafe { values.part(queries.start * width, queries.len() * width) };
    out.fill(0.0);
    let rows = rows.part(0, count, width, width);
    for key in 0..count {
        rows.prefetch(key + 2);
        for (out, weights) in out.chunks_exact_mut(width).zip(scores.chunks_exact(op.heads * count)) {
            for (head, (out, row)) in
                out.chunks_exact_mut(head_width).zip(rows.row(key).chunks_exact(head_width)).enumerate()
            {
                let weight = Floats::splat(simd, weights[head * count + key]);
                each(
                    simd,
                    head_width,
                    #[inline(always)]
                    |at| at.set(out, at.get(row).mul_add(weight, at.get(out))),
                );
            }
        }
    }
}
