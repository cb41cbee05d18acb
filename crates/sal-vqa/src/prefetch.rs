//! Reading a batch's features while the one before it is computed.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crate::example::{Example, Visual, read_visual};
use crate::inputs::Kind;
use crate::{Result, Settings};

/// Examples, and the features being read for some batches of them.
pub(crate) struct Prefetcher {
    pub examples: Arc<[Example]>,
    settings: Arc<Settings>,
    reading: Vec<(Vec<usize>, JoinHandle<Result<Visual>>)>,
}

impl Prefetcher {
    pub fn new(examples: Vec<Example>, settings: &Settings) -> Self {
        Self { examples: examples.into(), settings: Arc::new(settings.clone()), reading: Vec::new() }
    }

    /// Starts to read for a batch that [`take`](Self::take) will be asked for.
    pub fn start(&mut self, batch: &[usize]) {
        if Kind::ALL.iter().any(|kind| kind.width(&self.settings).is_some()) {
            let (examples, settings, own) = (self.examples.clone(), self.settings.clone(), batch.to_vec());
            // With no thread to be had, `take` reads.
            let reader =
                thread::Builder::new().spawn(move || read_visual(&select(&examples, &own), &settings));
            self.reading.extend(reader.map(|reader| (batch.to_vec(), reader)));
        }
    }

    /// A batch's examples and their features.
    pub fn take(&mut self, batch: &[usize]) -> Result<(Vec<&Example>, Visual)> {
        let started = self.reading.iter().position(|(indices, _)| indices == batch);
        let read = started.and_then(|index| self.reading.remove(index).1.join().ok());
        let examples = select(&self.examples, batch);
        let visual = read.unwrap_or_else(|| read_visual(&examples, &self.settings))?;
        Ok((examples, visual))
    }
}

fn select<'a>(examples: &'a [Example], batch: &[usize]) -> Vec<&'a Example> {
    batch.iter().map(|&index| &examples[index]).collect()
}
