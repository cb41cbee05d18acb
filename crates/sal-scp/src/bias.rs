//! The learned table, and the two forms of its bias.

use std::sync::Arc;

use candle_core::Tensor;
use candle_nn::{Init, VarBuilder};

use crate::dense::Cells;
use crate::grid::Grid;
use crate::{Result, ScpConfig, ScpError};

/// How many times the base learning rate the table should get. The [crate docs](crate) say why.
pub const LEARNING_RATE_FACTOR: f64 = 100.0;

/// The code, in [`CompactBias::codes`], of a token that has no box.
pub const NO_BOX: i32 = -1;

/// The most attention heads.
pub const MAX_HEADS: usize = 1024;

/// The most values in a dense bias, or in the bias between occupied cells that it is built from: 8 GiB of
/// `f32`. The compact form has no such limit.
pub const MAX_DENSE_ELEMENTS: usize = 1 << 31;

/// Learned attention bias from the distance between OCR boxes (SaL, equation 6).
#[derive(Debug, Clone)]
pub struct ScpBias {
    config: ScpConfig,
    grid: Grid,
    heads: usize,
    table: Tensor,
}

/// The bias as a look-up, in memory linear in the number of tokens.
///
/// ```text
/// bias[h, q, k] = table[buckets[buckets.len() / 2 + codes[k] - codes[q]], h]
/// ```
///
/// The bias is zero where either code is [`NO_BOX`]. The formula holds for any two tokens, so it is the
/// attention kernel that keeps the examples of a packed batch apart.
#[derive(Debug, Clone)]
pub struct CompactBias {
    /// The learned table, `[buckets, heads]`: the tensor itself, so its gradient reaches the parameter.
    pub table: Tensor,
    /// The table row for each difference of two codes. Its length, `(2 * grid - 1)^2`, is odd.
    pub buckets: Arc<[u32]>,
    /// For each token, `y * (2 * grid - 1) + x` of its cell, or [`NO_BOX`].
    pub codes: Vec<i32>,
}

impl ScpBias {
    /// Takes the one weight, `table`, of shape `[config.buckets(), heads]`, from `vb`. A new one is zero.
    pub fn new(config: ScpConfig, heads: usize, vb: VarBuilder) -> Result<Self> {
        check_heads(heads)?;
        Self::from_table(config, vb.get_with_hints((config.buckets()?, heads), "table", Init::Const(0.0))?)
    }

    /// Uses an existing float table of shape `[config.buckets(), heads]`.
    pub fn from_table(config: ScpConfig, table: Tensor) -> Result<Self> {
        let buckets = config.buckets()?;
        match *table.dims() {
            [rows, heads] if rows == buckets && table.dtype().is_float() => {
                check_heads(heads)?;
                Ok(Self { config, grid: Grid::new(&config), heads, table })
            }
            _ => Err(ScpError::Table { shape: table.dims().to_vec(), dtype: table.dtype(), buckets }),
        }
    }

    /// The settings.
    pub fn config(&self) -> &ScpConfig {
        &self.config
    }

    /// The number of attention heads.
    pub fn heads(&self) -> usize {
        self.heads
    }

    /// The learned table, `[buckets, heads]`.
    pub fn table(&self) -> &Tensor {
        &self.table
    }

    /// The bias between every two tokens of each example; differentiable in the table.
    ///
    /// Shorter examples are padded on the right with zero bias. This is no padding mask: add your own.
    ///
    /// # Shapes
    /// - `batch`: for each example and token, `[x1, y1, x2, y2]` in fractions of the image, or `None`
    /// - returns: `[batch, heads, tokens, tokens]`, on the table's device and in its dtype, where `tokens` is
    ///   the length of the longest example
    pub fn dense<Boxes: AsRef<[Option<[f32; 4]>]>>(&self, batch: &[Boxes]) -> Result<Tensor> {
        let tokens = batch.iter().map(|boxes| boxes.as_ref().len()).max().unwrap_or(0);
        let shape = [batch.len(), self.heads, tokens, tokens];
        check_size(shape)?;
        if tokens == 0 {
            return Ok(Tensor::zeros(&shape, self.table.dtype(), self.table.device())?);
        }
        let mut codes = Vec::with_capacity(batch.len() * tokens);
        for (example, boxes) in batch.iter().enumerate() {
            codes.extend(self.grid.codes(boxes.as_ref(), Some(example))?);
            codes.resize((example + 1) * tokens, NO_BOX);
        }
        let cells = Cells::new(&codes, tokens);
        check_size([1, self.heads, cells.codes.len(), cells.codes.len()])?;
        Ok(cells.bias(&self.grid, &self.table)?)
    }

    /// The bias in the form that a fused attention kernel reads, for all the tokens of a packed batch.
    ///
    /// # Shapes
    /// - `boxes`: for each token, `[x1, y1, x2, y2]` in fractions of the image, or `None`
    pub fn compact(&self, boxes: &[Option<[f32; 4]>]) -> Result<CompactBias> {
        let codes = self.grid.codes(boxes, None)?;
        Ok(CompactBias { table: self.table.clone(), buckets: Arc::clone(self.grid.buckets()), codes })
    }
}

fn check_heads(heads: usize) -> Result<()> {
    if (1..=MAX_HEADS).contains(&heads) { Ok(()) } else { Err(ScpError::Heads(heads)) }
}

fn check_size(shape: [usize; 4]) -> Result<()> {
    let elements = shape.into_iter().fold(1, usize::saturating_mul);
    if elements <= MAX_DENSE_ELEMENTS { Ok(()) } else { Err(ScpError::TooLarge(shape)) }
}
