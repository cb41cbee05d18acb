//! A learned bias that depends on the difference between two tokens' codes.

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};

use crate::check;

/// One number for each token, such as its position or its grid cell. A negative code means none.
#[derive(Clone, Debug)]
pub struct Codes(Arc<[i32]>);

impl FromIterator<i32> for Codes {
    fn from_iter<I: IntoIterator<Item = i32>>(codes: I) -> Self {
        Self(codes.into_iter().collect())
    }
}

impl Codes {
    /// The codes, in packed order.
    pub fn values(&self) -> &[i32] {
        &self.0
    }
}

/// The table row for each difference of codes from `-reach` to `reach`. Differences beyond that
/// share the row at their end.
#[derive(Clone, Debug)]
pub struct Buckets {
    rows: Arc<[u32]>,
    largest: u32,
}

impl Buckets {
    /// From the rows for `-reach..=reach`, so an odd number of them.
    pub fn new(rows: impl Into<Arc<[u32]>>) -> Result<Self> {
        let rows = rows.into();
        if rows.len().is_multiple_of(2) {
            bail!("buckets run from -reach to reach, so their number is odd, not {}", rows.len());
        }
        Ok(Self { largest: rows.iter().copied().max().unwrap_or(0), rows })
    }

    /// The rows for `-reach..=reach`.
    pub fn rows(&self) -> &[u32] {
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
        let codes = (self.query_codes.0.len(), self.key_codes.0.len());
        if codes != (queries, keys) {
            bail!("a bias has {} and {} codes for {queries} queries and {keys} keys", codes.0, codes.1);
        }
        Ok(())
    }
}
