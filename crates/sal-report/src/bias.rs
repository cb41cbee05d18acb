//! The learned SCP bias, and its section: a heat map for each head.

use std::path::Path;

use image::{Rgba, RgbaImage};
use serde::Serialize;

use crate::view::rounded;
use crate::{ReportError, Result, embed};

/// The colours at the ends of the scale. Values nearer zero are more transparent, which suits both themes.
const BELOW_ZERO: [u8; 3] = [37, 110, 220];
const ABOVE_ZERO: [u8; 3] = [226, 74, 38];

/// The pixels of the legend on each side of zero.
const LEGEND_STEPS: u32 = 64;

/// An attention bias that depends on the offset between two cells of a grid, as `sal-scp`'s compact form has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bias {
    /// The learned table: for each bucket, a value for each head.
    pub table: Vec<Vec<f32>>,
    /// The bucket of each offset, as a square of `2 * grid - 1` rows with no offset in the middle.
    pub buckets: Vec<u32>,
}

#[derive(Serialize)]
pub(crate) struct HeatMaps {
    grid: usize,
    heads: Vec<Head>,
    legend: String,
    /// The size of the value at either end of the legend.
    limit: String,
}

#[derive(Serialize)]
struct Head {
    picture: String,
    low: String,
    high: String,
}

impl HeatMaps {
    pub fn new(bias: &Bias, run: &Path) -> Result<Self> {
        let rows = bias.rows().map_err(|problem| ReportError::Bias { run: run.into(), problem })?;
        let side = rows.len().isqrt() as u32;
        // Rows of the table that no offset reaches have no say in the scale.
        let limit = rows.iter().copied().flatten().fold(0.0, |limit: f32, value| limit.max(value.abs()));
        let limit = if limit > 0.0 { limit } else { 1.0 };
        let head = |head: usize| {
            let values = || rows.iter().map(|row| row[head]);
            let pixel = |x, y| colour(rows[(y * side + x) as usize][head] / limit);
            Ok(Head {
                picture: embed::exact(&RgbaImage::from_fn(side, side, pixel))?,
                low: rounded(values().fold(f32::INFINITY, f32::min).into()),
                high: rounded(values().fold(f32::NEG_INFINITY, f32::max).into()),
            })
        };
        let shade = |x, _| colour(x as f32 / LEGEND_STEPS as f32 - 1.0);
        Ok(Self {
            grid: side.div_ceil(2) as usize,
            heads: (0..rows[0].len()).map(head).collect::<Result<_>>()?,
            legend: embed::exact(&RgbaImage::from_fn(2 * LEGEND_STEPS + 1, 1, shade))?,
            limit: rounded(limit.into()),
        })
    }
}

impl Bias {
    /// The table's row for each offset. There is at least one, and all have one length.
    fn rows(&self) -> std::result::Result<Vec<&[f32]>, &'static str> {
        let side = self.buckets.len().isqrt();
        if side * side != self.buckets.len() || side.is_multiple_of(2) {
            return Err("has offsets that do not fill a square with an odd side");
        }
        let rows = self.buckets.iter().map(|&bucket| self.table.get(bucket as usize).map(Vec::as_slice));
        let rows: Vec<_> = rows.collect::<Option<_>>().ok_or("has a bucket that is not in its table")?;
        if rows.iter().any(|row| row.is_empty() || row.len() != rows[0].len()) {
            return Err("lacks a value for some head");
        }
        if !rows.iter().copied().flatten().all(|value| value.is_finite()) {
            return Err("has a value that is not a finite number");
        }
        Ok(rows)
    }
}

/// For a value from -1 to 1.
fn colour(value: f32) -> Rgba<u8> {
    let [red, green, blue] = if value < 0.0 { BELOW_ZERO } else { ABOVE_ZERO };
    Rgba([red, green, blue, (value.abs() * 255.0).round() as u8])
}
