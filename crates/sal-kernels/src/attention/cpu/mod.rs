//! Attention on the CPU. A task is one head of one group of spans.
//!
//! A tile of scores has a row for each key and a SIMD lane for each query. So the softmax needs no
//! horizontal sums, keys and values are never transposed, and a key's bias is a row to add.

mod backward;
mod decode;
mod forward;
mod rows;

use std::cell::RefCell;
use std::ops::Range;

use candle_core::{Result, bail};
use pulp::Simd;

pub(super) use backward::backward;
pub(super) use forward::forward;

use self::rows::{BiasRows, Table};
use super::layout::Group;
use super::{Attention, MAX_BIASES, Span};
use crate::dropout::Hash;
use crate::host::{Aligned, Floats, Isa, Matrix, Right, each, multiply, transpose, vectorized};

/// The queries in a block, which is also the stride of a tile of scores.
const QUERIES: usize = 64;
/// The most keys in a tile.
const KEYS: usize = 96;

/// Each lane's index, for the causal mask.
static LANES: [f32; QUERIES] = {
    let (mut lanes, mut lane) = ([0.0; QUERIES], 0);
    while lane < QUERIES {
        lanes[lane] = lane as f32;
        lane += 1;
    }
    lanes
};

/// One thread's working memory.
#[derive(Default)]
struct Scratch {
    floats: [Aligned; 12],
    biases: [BiasRows; MAX_BIASES],
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

fn check_adjacent(column_strides: [usize; 2]) -> Result<()> {
    if column_strides != [1, 1] {
        bail!("attention's inputs must have adjacent columns");
    }
    Ok(())
}

/// What all tasks of one call read.
struct Problem<'a> {
    isa: Isa,
    op: &'a Attention,
    queries: Matrix<'a>,
    keys_values: Matrix<'a>,
    tables: Vec<Table<'a>>,
    head_width: usize,
    /// The head's width in whole vectors: the row stride of scratch copies.
    padded: usize,
}

impl<'a> Problem<'a> {
    fn new(isa: Isa, op: &'a Attention, queries: Matrix<'a>, keys_values: Matrix<'a>) -> Result<Self> {
        check_adjacent([queries.column_stride, keys_values.column_stride])?;
        let head_width = queries.columns / op.heads;
        let tables = op.biases.iter().map(Table::new).collect::<Result<_>>()?;
        Ok(Self {
            isa,
            op,
            queries,
            keys_values,
            tables,
            head_width,
            padded: head_width.next_multiple_of(isa.lanes()),
        })
    }

    fn tasks(&self) -> usize {
        self.op.layout.groups().len() * self.op.heads
    }

    /// Copies one head's columns of these rows to scratch space. In place they are a whole layer's
    /// width apart, and would evict each other from the cache.
    fn copy_head<'s>(
        &self,
        from: Matrix,
        rows: &Range<usize>,
        head: usize,
        scale: f32,
        to: &'s mut Aligned,
    ) -> &'s [f32] {
        let from = from.part(rows.start, rows.len(), head * self.head_width, self.head_width);
        let count = rows.len() * self.padded;
        let to = if self.padded == self.head_width { to.take(count) } else { to.zeros(count) };
        vectorized!(self.isa, |simd| for (row, to) in to.chunks_mut(self.padded).enumerate() {
            from.prefetch(row + 8);
            let from = from.row(row);
            each(
                simd,
                from.len(),
                #[inline(always)]
                |at| at.set(to, at.get(from) * scale),
            );
        });
        to
    }

    /// Scratch rows as a matrix.
    fn matrix<'s>(&self, data: &'s [f32], rows: usize) -> Matrix<'s> {
        Matrix { data, rows, columns: self.head_width, row_stride: self.padded, column_stride: 1 }
    }

    /// Turns a block's scratch rows so that each query has a lane. Spare lanes are zero.
    fn to_lanes<'s>(&self, rows: &[f32], to: &'s mut Aligned) -> Right<'s> {
        let count = rows.len() / self.padded;
        let lanes = count.next_multiple_of(self.isa.lanes());
        let to =
            if lanes == count { to.take(self.head_width * lanes) } else { to.zeros(self.head_width * lanes) };
        transpose(self.isa, self.matrix(rows, count), to, lanes);
        Right::rows(self.isa, to, lanes, lanes)
    }

    /// `out += weights * rows`, where `rows` and `out` are scratch rows.
    fn add_product(&self, weights: Matrix, rows: &[f32], out: &mut [f32]) {
        multiply(
            self.isa,
            weights,
            Right::rows(self.isa, rows, self.padded, self.padded),
            out,
            self.padded,
            true,
        );
    }
}

/// One head of one group, with its keys and values in scratch space.
struct Task<'a> {
    problem: &'a Problem<'a>,
    group: &'a Group,
    head: usize,
    keys: &'a [f32],
    values: &'a [f32],
    /// The head's dropout rule, and each key's hash.
    dropout: Option<(Hash, Vec<u32>)>,
}

impl<'a> Task<'a> {
    fn new(problem: &'a Problem, index: usize, keys: &'a mut Aligned, values: &'a mut Aligned) -> Self {
        let op = problem.op;
        let (group, head) = (&op.layout.groups()[index / op.heads], index % op.heads);
        let dropout = op.dropout.as_ref().map(|(dropout, places)| {
            let hash = dropout.hash.for_head(head);
            (hash, places.words()[group.keys.clone()].iter().map(|&place| hash.column(place)).collect())
        });
        let keys = problem.copy_head(problem.keys_values, &group.keys, head, 1.0, keys);
        let values = problem.copy_head(problem.keys_values, &group.keys, op.heads + head, 1.0, values);
        Self { problem, group, head, keys, values, dropout }
    }

    fn blocks(&self) -> impl Iterator<Item = Block> {
        let (op, first_key) = (self.problem.op, self.group.keys.start);
        self.group.spans.iter().flat_map(move |span| {
            span.queries.clone().step_by(QUERIES).map(move |start| {
                let queries = start..span.queries.end.min(start + QUERIES);
                let mut hashes = [0; QUERIES];
                if let (Some((dropout, _)), Some((hash, _))) = (&op.dropout, &self.dropout) {
                    let places = &dropout.rows.words()[queries.clone()];
                    hashes.iter_mut().zip(places).for_each(|(to, &place)| *to = hash.row(place));
                }
                Block::new(span, queries, first_key, op.layout.causal(), hashes)
            })
        })
    }

    /// What kept attention weights are multiplied by.
    fn keep_scale(&self) -> f32 {
        self.dropout.as_ref().map_or(1.0, |(hash, _)| hash.scale)
    }

    /// Readies the rows of each bias for a block. With `gradients`, their sums start at zero.
    fn prepare_biases<'s>(
        &self,
        block: &Block,
        rows: &'s mut [BiasRows],
        gradients: bool,
    ) -> &'s mut [BiasRows] {
        let mut used = 0;
        for (index, table) in self.problem.tables.iter().enumerate() {
            used += usize::from(rows[used].prepare(self, table, index, block, gradients));
        }
        &mut rows[..used]
    }

    /// `tile[key, query] = rows[key] . lanes[query]`, for the keys or the values as `rows`.
    fn products(&self, rows: &[f32], keys: &Range<usize>, lanes: Right, tile: &mut [f32]) {
        let rows = self.problem.matrix(&rows[keys.start * self.problem.padded..], keys.len());
        multiply(self.problem.isa, rows, lanes, tile, QUERIES, false);
    }
}

/// Up to [`QUERIES`] queries of one span. Its keys are counted from the group's first.
struct Block {
    queries: Range<usize>,
    /// The keys that any of its queries sees.
    keys: [Range<usize>; 2],
    /// The last key that its first query sees. Each later query sees one more.
    diagonal: Option<usize>,
    /// Each query's dropout hash.
    hashes: [u32; QUERIES],
}

impl Block {
    fn new(
        span: &Span,
        queries: Range<usize>,
        first_key: usize,
        causal: bool,
        hashes: [u32; QUERIES],
    ) -> Self {
        let mut keys = span
            .keys
            .clone()
            .map(|run| if run.is_empty() { 0..0 } else { run.start - first_key..run.end - first_key });
        let diagonal = causal.then(|| queries.start.wrapping_add_signed(span.lead()) - first_key);
        if let Some(diagonal) = diagonal {
            keys[0].end = diagonal + queries.len();
        }
        Self { queries, keys, diagonal, hashes }
    }

    fn tiles(&self) -> impl Iterator<Item = Range<usize>> {
        self.keys
            .iter()
            .flat_map(|run| run.clone().step_by(KEYS).map(|start| start..run.end.min(start + KEYS)))
    }

    /// A tile as `[keys, queries]`.
    fn tile<'s>(&self, data: &'s [f32], keys: &Range<usize>) -> Matrix<'s> {
        Matrix { data, rows: keys.len(), columns: self.queries.len(), row_stride: QUERIES, column_stride: 1 }
    }

    /// Adds the biases and the causal mask to one key's products with the queries from `lane`.
    #[inline(always)]
    fn score<S: Simd, const BIASES: usize>(
        &self,
        product: Floats<S>,
        biases: [&[f32]; BIASES],
        key: usize,
        lane: usize,
    ) -> Floats<S> {
        let simd = product.0;
        let mut score = product;
        for row in biases {
            score = score + Floats::load(simd, &row[lane..]);
        }
        match self.diagonal {
            Some(diagonal) if key > diagonal => Floats::load(simd, &LANES[lane..]).below(
                (key - diagonal) as f32,
                score.all(f32::NEG_INFINITY),
                score,
            ),
            _ => score,
        }
    }
}

/// Calls `$function::<_, N>` with the number of biases as a constant, so its loops have no branches.
macro_rules! by_biases {
    ($biases:expr, $function:ident($($argument:expr),*)) => {
        match $biases {
            [] => $function([], $($argument),*),
            [first] => $function([first], $($argument),*),
            [first, second, ..] => $function([first, second], $($argument),*),
        }
    };
}
use by_biases;
