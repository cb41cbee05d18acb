//! Encoding a batch and decoding from it.

use std::path::Path;

use anyhow::Result;
use sal_kernels::Backend;
use sal_seq2seq::Model;
use sal_seq2seq::search::Search;

use crate::batches::{self, Batch};
use crate::workload::numbers;
use crate::{ModelSpec, Workload};

/// Decoding of exactly `target` tokens for each sequence.
#[derive(Clone, Debug, clap::Args)]
pub struct GenerateSpec {
    /// The model and its batches.
    #[command(flatten)]
    pub model: ModelSpec,
    /// Beams for each sequence.
    #[arg(long, default_value_t = 1)]
    pub beams: usize,
}

struct Work {
    model: Model,
    batches: Vec<Batch>,
    search: Search,
}

impl GenerateSpec {
    /// Makes the model and its batches.
    pub fn build(&self, backend: &Backend) -> Result<Box<dyn Workload>> {
        let (model, batches) = self.model.build(backend)?;
        let tokens = self.model.target;
        let search = Search {
            max_new_tokens: tokens,
            min_length: tokens + 1,
            num_beams: self.beams,
            ..Search::default()
        };
        Ok(Box::new(Work { model, batches, search }))
    }
}

impl Work {
    fn decode(&self, batch: &Batch) -> Result<Vec<Vec<u32>>> {
        let examples = vec![0; batch.inputs.lengths().len()];
        Ok(self.search.run(&self.model, &batch.source(&self.model)?, &examples)?.concat())
    }
}

impl Workload for Work {
    fn run(&mut self) -> Result<()> {
        self.batches.iter().try_for_each(|batch| self.decode(batch).map(drop))
    }

    fn export(&mut self, dir: &Path) -> Result<()> {
        let rows = self.decode(&self.batches[0])?;
        let outputs = numbers(rows.concat().into_iter().map(i64::from))?.reshape((rows.len(), ()))?;
        batches::export(dir, &self.model, &self.batches, vec![("outputs".into(), outputs)])
    }
}
