//! The grid and scale, and the table size that follows from them.

use serde::{Deserialize, Serialize};

use crate::{Result, ScpError};

/// The most cells along one side of the image.
pub const MAX_GRID: usize = 64;

/// The most buckets per cell of distance.
pub const MAX_SCALE: f64 = 64.0;

/// The paper's table has 32 rows, though its settings reach only the first 29.
const MIN_BUCKETS: usize = 32;

/// How boxes become distance buckets.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScpConfig {
    /// Cells along each side of the image, from 1 to [`MAX_GRID`]. Default 11.
    pub grid: usize,
    /// Buckets per cell of distance, above 0 and at most [`MAX_SCALE`]. Default 2, as in the paper's
    /// equation 5; the authors' code uses 5.
    pub scale: f64,
}

impl Default for ScpConfig {
    fn default() -> Self {
        Self { grid: 11, scale: 2.0 }
    }
}

impl ScpConfig {
    /// Checks each setting against its limits. The constructors of [`ScpBias`](crate::ScpBias) do this too.
    pub fn validate(&self) -> Result<()> {
        if !(1..=MAX_GRID).contains(&self.grid) {
            return Err(ScpError::Grid(self.grid));
        }
        if !(self.scale > 0.0 && self.scale <= MAX_SCALE) {
            return Err(ScpError::Scale(self.scale));
        }
        Ok(())
    }

    /// The table's rows: 32, or as many as the bucket between opposite corners needs.
    pub fn buckets(&self) -> Result<usize> {
        self.validate()?;
        let far = self.grid as i32 - 1;
        Ok(MIN_BUCKETS.max(self.bucket(far, far) as usize + 1))
    }

    /// The bucket of two cells that are `across` columns and `down` rows apart (equation 5).
    pub(crate) fn bucket(&self, across: i32, down: i32) -> u32 {
        // The root of a perfect square is exact, but a decimal scale is not: 1.16 * 25 rounds to just
        // under 29.
        const ROUNDING: f64 = 1e-9;
        let distance = f64::from(across * across + down * down).sqrt();
        (self.scale * distance + ROUNDING) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_equal_an_integer_square_root() {
        // floor(p / 100 * sqrt(n)) = floor(isqrt(p * p * n) / 100), with no rounding anywhere.
        for percent in [10, 70, 116, 200, 230, 500, 6400_u64] {
            let config = ScpConfig { grid: MAX_GRID, scale: percent as f64 / 100.0 };
            for across in 0..MAX_GRID as i32 {
                for down in 0..=across {
                    let squared = (across * across + down * down) as u64;
                    let want = (percent * percent * squared).isqrt() / 100;
                    assert_eq!(u64::from(config.bucket(across, down)), want, "{config:?}, {across}, {down}");
                }
            }
        }
    }
}
