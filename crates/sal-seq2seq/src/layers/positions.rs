//! Embeddings of absolute position.

use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{Device, Result, Tensor};
use sal_kernels::attention::Codes;
use sal_kernels::rows::Indices;
use sal_kernels::{Grads, Params, Slot};

/// What is added to a stack's input for each token's position.
#[derive(Clone, Debug)]
pub enum Positions {
    /// Rows of a table.
    Learned {
        /// `[offset + positions, width]`.
        table: Slot,
        /// The row of position 0.
        offset: u32,
    },
    /// Rows of a table, `[positions, width]`, that is never trained.
    Stored(Slot),
    /// Fixed waves.
    Sinusoids(Sinusoids),
}

/// The sines of a position at each frequency, and then the cosines.
#[derive(Clone, Debug)]
pub struct Sinusoids {
    frequencies: Arc<[f64]>,
    /// The rows that have been needed so far.
    table: Arc<Mutex<Option<Tensor>>>,
}

impl Sinusoids {
    /// Frequency `i`, of `width / 2`, is `10000^(-i / steps)`.
    pub fn new(width: usize, steps: usize) -> Self {
        let frequencies = (0..width / 2).map(|i| 1e4f64.powf(-(i as f64) / steps as f64)).collect();
        Self { frequencies, table: Arc::default() }
    }

    fn table(&self, rows: usize, device: &Device) -> Result<Tensor> {
        let mut kept = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(table) =
            kept.as_ref().filter(|table| table.dims()[0] >= rows && table.device().same_device(device))
        {
            return Ok(table.clone());
        }
        let rows = rows.next_power_of_two();
        let waves = (0..rows).flat_map(|position| [f64::sin, f64::cos].map(|wave| (position as f64, wave)));
        let values = waves.flat_map(|(position, wave)| {
            self.frequencies.iter().map(move |each| wave(position * each) as f32)
        });
        Ok(kept.insert(Tensor::from_iter(values, device)?.reshape((rows, ()))?).clone())
    }
}

impl Positions {
    /// The table's row for each token.
    pub(crate) fn rows(&self, positions: &Codes) -> Indices {
        let offset = if let Self::Learned { offset, .. } = self { *offset } else { 0 };
        positions.values().iter().map(|&position| (position as u32).saturating_add(offset)).collect()
    }

    /// `[tokens, width]`. No position, now or in a replay, may reach `bound`.
    pub(crate) fn embed(&self, params: &Params, rows: &Indices, bound: usize) -> Result<Tensor> {
        match self {
            Self::Learned { table, .. } | Self::Stored(table) => params.rows(table, rows),
            Self::Sinusoids(waves) => {
                rows.gather(params.backend(), &waves.table(bound, params.backend().device())?)
            }
        }
    }

    pub(crate) fn backward(
        &self,
        params: &Params,
        rows: &Indices,
        dy: &Tensor,
        grads: &mut Grads,
    ) -> Result<()> {
        match self {
            Self::Learned { table, .. } => rows.add(params.backend(), &grads.get(table)?, dy),
            Self::Stored(_) | Self::Sinusoids(_) => Ok(()),
        }
    }
}
