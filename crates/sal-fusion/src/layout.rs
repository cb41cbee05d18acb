//! LaTr's layout embedding, which Table 5 of SaL compares with SCP.

use candle_core::{Result, Tensor};
use candle_nn::{Init, VarBuilder};

const ROWS: u32 = 1000;
const TABLES: [&str; 6] = ["x1", "y1", "x2", "y2", "width", "height"];

/// The sum of six embeddings: of a box's four edges, its width and its height, each in thousandths of the
/// image, rounded down and clamped to 0..=999.
#[derive(Debug, Clone)]
pub(crate) struct Layout {
    tables: Vec<Tensor>, // each [ROWS, width]
}

impl Layout {
    pub fn new(width: usize, vb: VarBuilder) -> Result<Self> {
        let table =
            |name| vb.get_with_hints((ROWS as usize, width), name, Init::Randn { mean: 0.0, stdev: 1.0 });
        Ok(Self { tables: TABLES.into_iter().map(table).collect::<Result<_>>()? })
    }

    /// # Shapes
    /// - returns: `[boxes, width]`
    pub fn forward(&self, boxes: &[[f32; 4]]) -> Result<Tensor> {
        let look_up = |index: usize| {
            let table = &self.tables[index];
            let rows = boxes.iter().map(|&[x1, y1, x2, y2]| row([x1, y1, x2, y2, x2 - x1, y2 - y1][index]));
            table.index_select(&Tensor::from_iter(rows, table.device())?, 0)
        };
        (1..TABLES.len()).try_fold(look_up(0)?, |sum, index| sum + look_up(index)?)
    }
}

fn row(fraction: f32) -> u32 {
    (fraction * ROWS as f32).clamp(0.0, (ROWS - 1) as f32) as u32
}
