//! The dense bias, as one-hot x (cell x cell bias) x one-hot.
//!
//! The table is read once per pair of occupied cells, never per pair of tokens: candle's backward for a
//! gather runs on very few CUDA threads. A GPU then multiplies by the one-hot matrices, and a CPU gets the
//! same product from the look-ups in [`cpu`](crate::cpu).

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Result, Tensor};

use crate::NO_BOX;
use crate::cpu::Spread;
use crate::grid::Grid;

/// The cells that a padded batch occupies, and which of them each token is in.
pub(crate) struct Cells {
    /// The distinct codes, in order. "No box" counts as a cell, whose bias to every cell is zero.
    pub codes: Vec<i32>,
    /// `[batch * tokens]` indices into `codes`.
    of_token: Vec<u32>,
    pub batch: usize,
    pub tokens: usize,
}

impl Cells {
    /// `token_codes` holds whole examples of `tokens` codes each, and is not empty.
    pub fn new(token_codes: &[i32], tokens: usize) -> Self {
        let mut codes = token_codes.to_vec();
        codes.sort_unstable();
        codes.dedup();
        let of_token = token_codes.iter().map(|code| codes.partition_point(|c| c < code) as u32).collect();
        Self { codes, of_token, batch: token_codes.len() / tokens, tokens }
    }

    /// `[buckets, heads]` -> `[batch, heads, tokens, tokens]`
    pub fn bias(self, grid: &Grid, table: &Tensor) -> Result<Tensor> {
        // A bucket's gradient sums thousands of terms, too many for half precision.
        let dtype = table.dtype();
        let precise = if dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let between = self.between(grid, &table.to_dtype(precise)?)?;
        if table.device().is_cpu() && precise == DType::F32 {
            between.contiguous()?.apply_op1(Spread(Arc::new(self)))?.to_dtype(dtype)
        } else {
            self.spread_by_products(&between.to_dtype(dtype)?)
        }
    }

    /// An example's tokens from the first to the last that has a box, and the cell of each. The bias is zero
    /// outside them.
    pub fn boxed_span(&self, example: usize) -> (Range<usize>, &[u32]) {
        let of_token = &self.of_token[example * self.tokens..][..self.tokens];
        let has_box = |&cell: &u32| self.codes[cell as usize] != NO_BOX;
        let start = of_token.iter().position(has_box).unwrap_or(0);
        let end = of_token.iter().rposition(has_box).map_or(0, |last| last + 1);
        (start..end, &of_token[start..end])
    }

    /// `[buckets, heads]` -> `[heads, cells, cells]`
    fn between(&self, grid: &Grid, table: &Tensor) -> Result<Tensor> {
        let (buckets, heads) = table.dims2()?;
        let (cells, zero_row) = (self.codes.len(), buckets as u32);
        let mut rows = Vec::with_capacity(cells * cells);
        for &query in &self.codes {
            rows.extend(self.codes.iter().map(|&key| grid.bucket(query, key).unwrap_or(zero_row)));
        }
        let rows = Tensor::from_vec(rows, cells * cells, table.device())?;
        let table = table.pad_with_zeros(0, 0, 1)?.contiguous()?;
        table.index_select(&rows, 0)?.t()?.reshape((heads, cells, cells))
    }

    /// `[heads, cells, cells]` -> `[batch, heads, tokens, tokens]`
    fn spread_by_products(&self, between: &Tensor) -> Result<Tensor> {
        let (heads, cells, _) = between.dims3()?;
        let (batch, tokens, device) = (self.batch, self.tokens, between.device());
        let one_hot = Tensor::from_slice(&self.of_token, (batch, 1, tokens, 1), device)?
            .broadcast_eq(&Tensor::arange(0, cells as u32, device)?)?
            .to_dtype(between.dtype())?
            .broadcast_as((batch, heads, tokens, cells))?
            .contiguous()?;
        let between = between.broadcast_left(batch)?.contiguous()?;
        one_hot.matmul(&between)?.matmul(&one_hot.t()?)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Var};

    use super::*;

    /// Small whole numbers, whose sums are exact in any order.
    fn integers(shape: &[usize]) -> Result<Tensor> {
        let values = (0..shape.iter().product()).map(|i: usize| (i * i % 23) as f32 - 11.0);
        Tensor::from_iter(values, &Device::Cpu)?.reshape(shape)
    }

    #[test]
    fn the_gpu_path_equals_the_cpu_path() -> Result<()> {
        let grid = Grid::new(&crate::ScpConfig::default());
        let pattern = [-1, 0, 44, 44, 220, 3, -1, 0, 21, 220, -1, -1, 107];
        // The last two are large enough for threads, with planes that do not divide evenly among them.
        for (batch, heads, tokens) in [(1, 1, 1), (1, 3, 12), (3, 1, 4), (12, 2, 1), (3, 5, 150), (1, 1, 520)]
        {
            let codes: Vec<i32> = pattern.into_iter().cycle().take(batch * tokens).collect();
            let cells = Cells::new(&codes, tokens);
            let table = Var::from_tensor(&integers(&[32, heads])?)?;
            let with_gradient = |bias: Tensor| -> Result<_> {
                let grads = (&bias * integers(bias.dims())?)?.sum_all()?.backward()?;
                let grad = grads.get(&table).expect("a gradient for the table");
                Ok((bias.dims().to_vec(), bias.flatten_all()?.to_vec1::<f32>()?, grad.to_vec2::<f32>()?))
            };
            let by_products = with_gradient(cells.spread_by_products(&cells.between(&grid, &table)?)?)?;
            let by_look_ups = with_gradient(cells.bias(&grid, &table)?)?;
            assert!(by_products == by_look_ups, "batch {batch}, {heads} heads, {tokens} tokens");
        }
        Ok(())
    }
}
