//! Choosing a model's output tokens: greedily, by beam search, by diverse beam search or by sampling.
//! The options have transformers' names and meanings.

mod beam;
mod options;
mod rules;
mod single;

use candle_core::Result;

pub use options::{EarlyStopping, Search};

use crate::{Model, Source};

/// One output's tokens, without the start token and the end token.
pub type Output = Vec<u32>;

impl Search {
    /// For each source sequence, `num_return_sequences` outputs; from beams, the best first.
    ///
    /// `examples` gives each sequence an identity, so that its samples are the same in any batch.
    pub fn run(&self, model: &Model, source: &Source, examples: &[u64]) -> Result<Vec<Vec<Output>>> {
        self.check().map_err(candle_core::Error::wrap)?;
        if examples.len() != source.lengths.len() {
            candle_core::bail!(
                "a search has {} examples for {} sequences",
                examples.len(),
                source.lengths.len()
            );
        }
        model.backend().run(|| match self.num_beams {
            1 => single::run(self, model, source, examples),
            _ => beam::run(self, model, source),
        })
    }
}

/// The likeliest next token, again and again, for each source sequence.
pub fn greedy(model: &Model, source: &Source, max_new_tokens: usize) -> Result<Vec<Output>> {
    let search = Search { max_new_tokens, ..Search::default() };
    Ok(search.run(model, source, &vec![0; source.lengths.len()])?.into_iter().flatten().collect())
}
