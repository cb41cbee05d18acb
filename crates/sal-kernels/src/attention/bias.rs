//! A learned bias that depends on the difference between two tokens' codes.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{Result, Tensor, bail};

use crate::check;
use crate::gpu::Words;

/// One number for each token, such as its position or its grid cell. A negative code means none.
#[derive(Clone, Debug)]
pub struct Codes(Arc<CodeParts>);

#[derive(Debug)]
struct CodeParts {
    words: Words,
    /// The tokens whose code is not one more than a code before it.
    breaks: Vec<usize>,
    largest: usize,
}

impl FromIterator<i32> for Codes {
    fn from_iter<I: IntoIterator<Item = i32>>(codes: I) -> Self {
        let words: Words = codes.into_iter().map(i32::cast_unsigned).collect();
        let codes: &[i32] = bytemuck::cast_slice(&words);
        let breaks =
            (1..codes.len()).filter(|&token| codes[token - 1].checked_add(1) != Some(codes[token])).collect();
        let largest = codes.iter().fold(0, |largest, &code| code.max(largest)) as usize;
        Self(Arc::new(CodeParts { words, breaks, largest }))
    }
}

impl Codes {
    /// The codes, in packed order.
    pub fn values(&self) -> &[i32] {
        bytemuck::cast_slice(&self.0.words)
    }

    pub(crate) fn words(&self) -> &Words {
        &self.0.words
    }

    /// The largest code, or 0 if no token has one.
    pub fn largest(&self) -> usize {
        self.0.largest
    }

    /// Whether these tokens all have codes, each one more than the last, as positions do.
    pub(super) fn count_up(&self, tokens: &Range<usize>) -> bool {
        let next_break = self.0.breaks.get(self.0.breaks.partition_point(|&token| token <= tokens.start));
        tokens.is_empty()
            || (self.values()[tokens.start] >= 0 && next_break.is_none_or(|&token| token >= tokens.end))
    }
}

/// The table row for each difference of codes from `-reach` to `reach`. Differences beyond that
/// share the row at their end.
#[derive(Clone, Debug)]
pub struct Buckets {
    rows: Arc<Words>,
    largest: u32,
}

impl Buckets {
    /// From the rows for `-reach..=reach`, so an odd number of them.
    pub fn new(rows: impl AsRef<[u32]>) -> Result<Self> {
        let rows: Arc<Words> = Arc::new(rows.as_ref().iter().copied().collect());
        if rows.len().is_multiple_of(2) {
            bail!("buckets run from -reach to reach, so their number is odd, not {}", rows.len());
        }
        Ok(Self { largest: rows.iter().copied().max().unwrap_or(0), rows })
    }

    /// The rows for `-reach..=reach`.
    pub fn rows(&self) -> &[u32] {
        &self.rows
    }

    pub(super) fn words(&self) -> &Words {
        &self.rows
    }

    pub(super) fn reach(&self) -> i32 {
        (self.rows.len() / 2) as i32
    }

    /// Where a difference of codes lies in [`rows`](Self::rows).
    #[inline(always)]
    pub(super) fn index(&self, difference: i32) -> usize {
        (difference.max(-self.reach()).min(self.reach()) + self.reach()) as usize
    }
}

/// Adds `table[buckets[key's code - query's code], head]` to the score of every pair in which both
/// tokens have a code.
///
/// With positions as codes it is T5's relative bias, and with grid cells it is SaL's SCP.
#[derive(Clone, Debug)]
pub struct Bias {
    /// `[buckets, heads]`, f32.
    pub table: Tensor,
    /// The table's row for each difference.
    pub buckets: Buckets,
    /// One for each query.
    pub query_codes: Codes,
    /// One for each key.
    pub key_codes: Codes,
}

impl Bias {
    /// For self-attention, where the same tokens are queries and keys.
    pub fn within(table: Tensor, buckets: Buckets, codes: Codes) -> Self {
        Self { table, buckets, query_codes: codes.clone(), key_codes: codes }
    }

    pub(super) fn check(&self, heads: usize, queries: usize, keys: usize) -> Result<()> {
        let (rows, _) = check::matrix("a bias table", &self.table)?;
        check::shape("a bias table", &self.table, &[rows, heads])?;
        if self.buckets.largest as usize >= rows {
            bail!("bucket {} is outside a bias table of {rows} rows", self.buckets.largest);
        }
        let codes = (self.query_codes.values().len(), self.key_codes.values().len());
        if codes != (queries, keys) {
            bail!("a bias has {} and {} codes for {queries} queries and {keys} keys", codes.0, codes.1);
        }
        Ok(())
    }
}
