//! A bias as rows to add: for one block of queries, a row of values for each key.
//!
//! Keys share rows, so there are far fewer lookups than pairs. If the queries' codes count up, as
//! positions do, every row is a window on one line. Otherwise keys with the same code share a row,
//! and SCP has only 121 codes. Gradients are summed in the same layout, by vector additions, and go
//! to the table once a block.

use std::ops::Range;

use candle_core::Result;

use super::{Block, QUERIES, Task};
use crate::attention::Bias;
use crate::host::{Aligned, vectorized};

/// A table spread out by difference of codes, with a last entry of zero for pairs with no bias.
pub(super) struct Table<'a> {
    pub bias: &'a Bias,
    /// `[heads, entries]`.
    values: Vec<f32>,
}

impl<'a> Table<'a> {
    pub fn new(bias: &'a Bias) -> Result<Self> {
        let heads = bias.table.t()?.to_vec2::<f32>()?;
        let spread = |head: &'_ Vec<f32>| {
            bias.buckets.rows().iter().map(|&row| head[row as usize]).chain([0.0]).collect::<Vec<_>>()
        };
        Ok(Self { bias, values: heads.iter().flat_map(spread).collect() })
    }

    /// Adds one query's bias to its `scores` for a run of keys.
    pub fn add(&self, head: usize, query: usize, keys: Range<usize>, scores: &mut [f32]) {
        let (values, own) = (&self.values[head * self.entries()..], self.bias.query_codes.values()[query]);
        let pairs = scores.iter_mut().zip(&self.bias.key_codes.values()[keys]);
        for (score, code) in pairs.filter(|(_, code)| own >= 0 && **code >= 0) {
            *score += values[self.bias.buckets.index(code - own)];
        }
    }

    pub fn entries(&self) -> usize {
        self.bias.buckets.rows().len() + 1
    }
}

#[derive(Default)]
pub(super) struct BiasRows {
    /// Which of the op's biases this is.
    pub index: usize,
    /// Where each key's row starts.
    starts: Vec<u32>,
    /// The table entry behind each value.
    entries: Vec<u32>,
    values: Aligned,
    gradients: Aligned,
}

/// The rows of one bias, borrowed for a tile.
pub(super) struct Rows<'a> {
    starts: &'a [u32],
    values: &'a [f32],
    gradients: &'a mut [f32],
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn values(&self, key: usize) -> &'a [f32; QUERIES] {
        self.values[self.starts[key] as usize..].first_chunk().expect("a whole row follows each start")
    }

    #[inline(always)]
    pub fn gradients(&mut self, key: usize) -> &mut [f32; QUERIES] {
        self.gradients[self.starts[key] as usize..].first_chunk_mut().expect("a whole row follows each start")
    }
}

impl BiasRows {
    /// Returns whether any query of the block has a code.
    pub fn prepare(
        &mut self,
        task: &Task,
        table: &Table,
        index: usize,
        block: &Block,
        gradients: bool,
    ) -> bool {
        let bias = table.bias;
        let queries = &bias.query_codes.values()[block.queries.clone()];
        let coded = queries.iter().copied().filter(|&code| code >= 0);
        let (Some(lowest), Some(highest)) = (coded.clone().min(), coded.max()) else { return false };
        // Keys further out than this have the same row as the key at the limit.
        let limits = (lowest - bias.buckets.reach(), highest.saturating_add(bias.buckets.reach()));
        let codes = &bias.key_codes.values()[task.group.keys.clone()];
        let keys = block
            .keys
            .iter()
            .cloned()
            .flatten()
            .map(|key| (key, (codes[key] >= 0).then(|| codes[key].clamp(limits.0, limits.1))));

        let none = table.entries() as u32 - 1;
        self.index = index;
        self.starts.resize(codes.len(), 0);
        self.entries.clear();
        // Keys with no code use this first row.
        self.entries.resize(QUERIES, none);
        if bias.query_codes.count_up(&block.queries) {
            self.windows(bias, lowest, keys);
        } else {
            vectorized!(task.problem.isa, |_simd| self.shared_rows(bias, queries, none, keys.clone()));
        }

        let head = &table.values[task.head * table.entries()..][..table.entries()];
        let values = self.values.take(self.entries.len() + QUERIES);
        values.iter_mut().zip(&self.entries).for_each(|(value, &entry)| *value = head[entry as usize]);
        if gradients {
            self.gradients.zeros(self.entries.len() + QUERIES);
        }
        true
    }

    fn windows(
        &mut self,
        bias: &Bias,
        first_query: i32,
        keys: impl Iterator<Item = (usize, Option<i32>)> + Clone,
    ) {
        let coded = keys.clone().filter_map(|(_, code)| code);
        let (low, high) = (coded.clone().min().unwrap_or(0), coded.max().unwrap_or(0));
        let line = 0..high - low + QUERIES as i32;
        self.entries
            .extend(line.map(|step| bias.buckets.index((high - first_query).saturating_sub(step)) as u32));
        for (key, code) in keys {
            self.starts[key] = code.map_or(0, |code| QUERIES as u32 + (high - code) as u32);
        }
    }

    #[inline(always)]
    fn shared_rows(
        &mut self,
        bias: &Bias,
        queries: &[i32],
        none: u32,
        keys: impl Iterator<Item = (usize, Option<i32>)>,
    ) {
        // A row is remembered under its code's low bits. A clash only costs a second copy of it.
        let mut seen = [(-1, 0); 256];
        let (mut lanes, reach) = ([-1; QUERIES], bias.buckets.reach());
        lanes[..queries.len()].copy_from_slice(queries);
        for (key, code) in keys {
            let Some(code) = code else {
                self.starts[key] = 0;
                continue;
            };
            let slot = &mut seen[code as usize % 256];
            if slot.0 != code {
                *slot = (code, self.entries.len() as u32);
                let mut row = [none; QUERIES];
                for (entry, &query) in row.iter_mut().zip(&lanes) {
                    let index = code.wrapping_sub(query).max(-reach).min(reach) + reach;
                    *entry = if query < 0 { none } else { index as u32 };
                }
                self.entries.extend_from_slice(&row);
            }
            self.starts[key] = slot.1;
        }
    }

    pub fn borrow(&mut self, gradients: bool) -> Rows<'_> {
        let count = self.entries.len() + QUERIES;
        let gradients = self.gradients.take(if gradients { count } else { 0 });
        Rows { starts: &self.starts, values: self.values.take(count), gradients }
    }

    /// Adds the block's gradients to `sums`, which has one for each table entry.
    pub fn collect(&mut self, sums: &mut [f32]) {
        let (gradients, none) = (self.gradients.take(self.entries.len()), sums.len() as u32 - 1);
        for (&entry, gradient) in self.entries.iter().zip(gradients).filter(|(entry, _)| **entry != none) {
            sums[entry as usize] += *gradient;
        }
    }
}
