//! The forward pass for decoding, where a span has too few queries to fill a vector.
//!
//! The work is then reading keys and values, so a task takes many heads of a span and reads each row
//! once, where it lies. They may be bf16, which halves that.

use std::ops::Range;

use candle_core::{Result, bail};
use pulp::Simd;
use rayon::prelude::*;

use super::SCRATCH;
use super::rows::Table;
use crate::attention::{Attention, Span};
use crate::host::{Disjoint, Element, Floats, Isa, Matrix, each, largest, vectorized};

/// With more queries in a span, the tiles are faster.
const MOST_QUERIES: usize = 8;
/// The queries that share each key once it is loaded, as an input's beams do.
const QUERIES: usize = 4;
/// The keys of one head that are used before the next head's.
const KEYS: usize = 8;
/// The head width of nearly every model. Loops over it are unrolled.
const USUAL: usize = 64;

pub(super) fn can_run(op: &Attention) -> bool {
    op.dropout.is_none()
        && !op.layout.causal()
        && op.layout.spans().iter().all(|span| span.keys[1].is_empty())
}

pub(super) fn suits(op: &Attention) -> bool {
    can_run(op) && op.layout.spans().iter().all(|span| span.queries.len() <= MOST_QUERIES)
}

struct Problem<'a, T> {
    op: &'a Attention,
    tables: Vec<Table<'a>>,
    queries: Matrix<'a>,
    keys_values: Matrix<'a, T>,
    values: Disjoint<'a>,
    log_sums: Disjoint<'a>,
}

pub(super) fn run<T: Element>(
    isa: Isa,
    op: &Attention,
    queries: Matrix,
    keys_values: Matrix<T>,
    [values, log_sums]: [Disjoint; 2],
) -> Result<()> {
    if !can_run(op) {
        bail!("bf16 keys on the CPU are for decoding: one run of them, with no mask or dropout");
    }
    let tables = op.biases.iter().map(Table::new).collect::<Result<_>>()?;
    let (problem, spans) =
        (Problem { op, tables, queries, keys_values, values, log_sums }, op.layout.spans());
    // A few spans are split by heads, so that every thread has work.
    let share = op.heads.div_ceil(rayon::current_num_threads().div_ceil(spans.len()));
    let (parts, head_width) = (op.heads.div_ceil(share), queries.columns / op.heads);
    (0..spans.len() * parts).into_par_iter().for_each(|task| {
        let (span, first) = (&spans[task / parts], task % parts * share);
        let heads = first..op.heads.min(first + share);
        SCRATCH.with_borrow_mut(|scratch| {
            for start in span.queries.clone().step_by(QUERIES) {
                let span = Span { queries: start..span.queries.end.min(start + QUERIES), ..span.clone() };
                let (scores, heads) =
                    (scratch.floats[0].take(QUERIES * share * span.keys[0].len()), heads.clone());
                vectorized!(isa, |simd| match (span.queries.len(), head_width) {
                    (1, USUAL) => problem.attend::<_, 1, true>(simd, &span, heads, scores),
                    (_, USUAL) => problem.attend::<_, QUERIES, true>(simd, &span, heads, scores),
                    _ => problem.attend::<_, QUERIES, false>(simd, &span, heads, scores),
                })
            }
        });
    });
    Ok(())
}

impl<T: Element> Problem<'_, T> {
    /// The span has at most `N` queries, and its last stands in for any that it lacks. `scores` is
    /// `[heads, N, keys]`.
    #[inline(always)]
    fn attend<S: Simd, const N: usize, const IS_USUAL: bool>(
        &self,
        simd: S,
        span: &Span,
        heads: Range<usize>,
        scores: &mut [f32],
    ) {
        let (op, width, keys) = (self.op, self.queries.columns, span.keys[0].clone());
        let head_width = width / op.heads;
        let queries: [usize; N] =
            std::array::from_fn(|query| (span.queries.start + query).min(span.queries.end - 1));
        let place = |head: usize, query: usize| ((head - heads.start) * N + query) * keys.len();
        let [key_rows, value_rows] = [0, width].map(|column| {
            self.keys_values.part(
                keys.start,
                keys.len(),
                column + heads.start * head_width,
                heads.len() * head_width,
            )
        });
        let start = |rows: Matrix<T>| (0..KEYS.min(rows.rows)).for_each(|row| rows.prefetch(row));

        start(key_rows);
        visit(
            key_rows,
            heads.clone(),
            head_width,
            #[inline(always)]
            |head, first, rows| {
                let head_width = if IS_USUAL { USUAL } else { head_width };
                let queries = queries.map(|query| &self.queries.row(query)[head * head_width..]);
                for key in 0..rows.rows {
                    let (row, mut dots) = (&rows.row(key)[..head_width], [Floats::splat(simd, 0.0); N]);
                    each(
                        simd,
                        head_width,
                        #[inline(always)]
                        |at| {
                            let key = T::get(at, row);
                            for (dot, query) in dots.iter_mut().zip(queries) {
                                *dot = at.get(&query[..head_width]).mul_add(key, *dot);
                            }
                        },
                    );
                    for (query, dot) in dots.into_iter().enumerate() {
                        scores[place(head, query) + first + key] = dot.sum();
                    }
                }
            },
        );

        start(value_rows);
        // SAFETY: a query is in one span, so only this task has this head of it.
        let out = |head: usize, query: usize| unsafe {
            self.values.part(query * width + head * head_width, head_width)
        };
        for head in heads.clone() {
            for (number, query) in span.queries.clone().enumerate() {
                let scores = &mut scores[place(head, number)..][..keys.len()];
                scores.iter_mut().for_each(|score| *score *= op.scale);
                self.tables.iter().for_each(|table| table.add(head, query, keys.clone(), scores));
                // SAFETY: as above.
                unsafe { self.log_sums.part(head * self.queries.rows + query, 1)[0] = softmax(simd, scores) };
                out(head, query).fill(0.0);
            }
        }

        visit(
            value_rows,
            heads.clone(),
            head_width,
            #[inline(always)]
            |head, first, rows| {
                let head_width = if IS_USUAL { USUAL } else { head_width };
                let weights: [&[f32]; N] = std::array::from_fn(|query| &scores[place(head, query) + first..]);
                // With the usual width, the whole head's sums stay in registers.
                for column in (0..head_width).step_by(USUAL) {
                    let (count, mut sums) = (USUAL.min(head_width - column), [[0.0; USUAL]; N]);
                    for key in 0..rows.rows {
                        let (row, mut factors) =
                            (&rows.row(key)[column..][..count], [Floats::splat(simd, 0.0); N]);
                        for (factor, weights) in factors.iter_mut().zip(weights) {
                            *factor = Floats::splat(simd, weights[key]);
                        }
                        each(
                            simd,
                            count,
                            #[inline(always)]
                            |at| {
                                let value = T::get(at, row);
                                for (sums, factor) in sums.iter_mut().zip(factors) {
                                    let sum = value.mul_add(factor, at.get(sums));
                                    at.set(sums, sum);
                                }
                            },
                        );
                    }
                    for (number, sums) in sums.iter().enumerate() {
                        if number < span.queries.len() {
                            let out = &mut out(head, queries[number])[column..][..count];
                            each(
                                simd,
                                count,
                                #[inline(always)]
                                |at| at.add(out, at.get(sums)),
                            );
                        }
                    }
                }
            },
        );
    }
}

/// Gives `visit` a few of `rows` at a time, with their head and the number of the first.
#[inline(always)]
fn visit<T: Element>(
    rows: Matrix<T>,
    heads: Range<usize>,
    head_width: usize,
    mut visit: impl FnMut(usize, usize, Matrix<T>),
) {
    for first in (0..rows.rows).step_by(KEYS) {
        let left = rows.rows - first;
        for (number, head) in heads.clone().enumerate() {
            let part = rows.part(first, KEYS.min(left), number * head_width, head_width);
            (KEYS..left.min(2 * KEYS)).for_each(|row| part.prefetch(row));
            visit(head, first, part);
        }
    }
}

/// In place. Returns the log of the denominator.
#[inline(always)]
fn softmax<S: Simd>(simd: S, scores: &mut [f32]) -> f32 {
    let (top, mut sum) = (largest(simd, scores, f32::MIN), Floats::splat(simd, 0.0));
    each(
        simd,
        scores.len(),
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
        scores.len(),
        #[inline(always)]
        |at| at.set(scores, at.get(scores) * sum.recip()),
    );
    top + sum.ln()
}
