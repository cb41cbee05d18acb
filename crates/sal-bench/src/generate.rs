//! Encoding a batch and decoding from it.

use std::path::Path;

use anyhow::Result;
use sal_kernels::Backend;
use sal_seq2seq::{Model, search};

use crate::batches::{self, Batch};
use crate::workload::numbers;
use crate::{ModelSpec, Workload};

/// Greedy decoding of up to `target` tokens.
#[derive(Clone, Debug, clap::Args)]
pub struct GenerateSpec {
    /// The model and its batches.
    #[command(flatten)]
    pub model: ModelSpec,
}

struct Work {
    model: Model,
    batches: Vec<Batch>,
    tokens: usize,
}

impl GenerateSpec {
    /// Makes the model and its batches.
    pub fn build(&self, backend: &Backend) -> Result<Box<dyn Workload>> {
        let (model, batches) = self.model.build(backend)?;
        Ok(Box::new(Work { model, batches, tokens: self.model.target }))
    }
}

impl Work {
    fn decode(&self, batch: &Batch) -> Result<Vec<Vec<u32>>> {
        Ok(search::greedy(&self.model, &batch.source(&self.model)?, self.tokens)?)
    }
}

impl Workload for Work {
    fn run(&mut self) -> Result<()> {
        self.batches.iter().try_for_each(|batch| self.decode(batch).map(drop))
    }

    fn export(&mut self, dir: &Path) -> Result<()> {
        let rows = self.decode(&self.batches[0])?;
        let padded = rows
            .iter()
            .flat_map(|row| (0..self.tokens).map(|place| row.get(place).map_or(-1, |&id| id.into())));
        let outputs = numbers(padded)?.reshape(((), self.tokens))?;
        batches::export(dir, &self.model, &self.batches, vec![("outputs".into(), outputs)])
    }
}
