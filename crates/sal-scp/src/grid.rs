//! Boxes to cell codes, and differences of codes to buckets.
//!
//! A cell's code is `y * (2 * grid - 1) + x`. Columns differ by less than `grid` in either direction, so the
//! difference of two codes determines both offsets, and one list indexed by it holds every bucket.

use std::sync::Arc;

use crate::{NO_BOX, Result, ScpConfig, ScpError};

/// The largest size of a box coordinate. OCR boxes often overhang the image a little, and their centres are
/// clamped into the grid; a coordinate past this limit is taken for pixels and refused.
pub const MAX_COORDINATE: f32 = 16.0;

/// A checked config with its bucket for every offset between two cells.
#[derive(Debug, Clone)]
pub(crate) struct Grid {
    side: i32,
    buckets: Arc<[u32]>,
}

impl Grid {
    /// `config` must be valid.
    pub fn new(config: &ScpConfig) -> Self {
        let side = config.grid as i32;
        let offsets = || 1 - side..side;
        let buckets = offsets().flat_map(|down| offsets().map(move |across| config.bucket(across, down)));
        Self { side, buckets: buckets.collect() }
    }

    /// The bucket of each difference of codes, with the difference 0 in the middle.
    pub fn buckets(&self) -> &Arc<[u32]> {
        &self.buckets
    }

    /// The bucket between two codes, unless one of them is [`NO_BOX`].
    pub fn bucket(&self, query: i32, key: i32) -> Option<u32> {
        let middle = self.buckets.len() as i32 / 2;
        (query != NO_BOX && key != NO_BOX).then(|| self.buckets[(middle + key - query) as usize])
    }

    /// The code of each token's cell (equation 4). `example` only labels an error.
    pub fn codes(&self, boxes: &[Option<[f32; 4]>], example: Option<usize>) -> Result<Vec<i32>> {
        let code = |(token, corners): (usize, &Option<[f32; 4]>)| match *corners {
            None => Ok(NO_BOX),
            Some(corners @ [x1, y1, x2, y2]) if corners.iter().all(|at| at.abs() <= MAX_COORDINATE) => {
                Ok(self.cell(y1, y2) * (2 * self.side - 1) + self.cell(x1, x2))
            }
            Some(corners) => Err(ScpError::InvalidBox { example, token, corners }),
        };
        boxes.iter().enumerate().map(code).collect()
    }

    /// The cell, along one axis, of the point midway between two edges.
    fn cell(&self, start: f32, end: f32) -> i32 {
        let centre = (start + end) / 2.0;
        ((centre * self.side as f32) as i32).clamp(0, self.side - 1)
    }
}
