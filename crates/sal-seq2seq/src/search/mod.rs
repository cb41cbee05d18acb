//! Choosing a model's output tokens: greedily, by beam search, by diverse beam search or by sampling.
//! The options have transformers' names and meanings.

mod beam;
mod options;
mod rules;
mod running;
mod single;

use std::cmp::Reverse;

use candle_core::Result;
use sal_data::fill_batches;

pub use options::{EarlyStopping, Search};

use self::running::Running;
use crate::{Model, Room, Source};

/// One output's tokens, without the start token and the end token.
pub type Output = Vec<u32>;

/// How much work keeps a device busy.
struct Sizes {
    rows: usize,
    /// In each kind of cache.
    cached_tokens: usize,
    /// In one pass of the encoder. On the CPU, its activations then stay in the cache.
    encoded_tokens: usize,
}

const CPU: Sizes = Sizes { rows: 192, cached_tokens: 16_384, encoded_tokens: 512 };
const GPU: Sizes = Sizes { rows: 768, cached_tokens: 65_536, encoded_tokens: 16_384 };

impl Search {
    /// For each source sequence, `num_return_sequences` outputs; from beams, the best first.
    ///
    /// `examples` gives each sequence an identity, so that its samples are the same in any batch.
    pub fn run(&self, model: &Model, source: &Source, examples: &[u64]) -> Result<Vec<Vec<Output>>> {
        let (lengths, all) = (&source.lengths, (0..source.lengths.len()).collect());
        crate::batch::check_lengths("source", lengths)?;
        let room = self.room(lengths.len(), lengths.iter().sum());
        self.feed(
            Running::new(self, model, room, examples, lengths)?,
            &[all],
            |_, _| Ok(source.clone()),
            |_| (),
        )
    }

    /// [`run`](Self::run) for any number of inputs, of these `lengths`, with bounded caches.
    ///
    /// Inputs join in batches of like length as others finish. `source` makes the batch with the given
    /// indices, and is also told the next one's. `progress` is told how many more inputs are done.
    pub fn run_all<E: From<candle_core::Error>>(
        &self,
        model: &Model,
        lengths: &[usize],
        examples: &[u64],
        source: impl FnMut(&[usize], Option<&[usize]>) -> std::result::Result<Source, E>,
        progress: impl FnMut(usize),
    ) -> std::result::Result<Vec<Vec<Output>>, E> {
        // Longest first, so that a later input fits wherever an earlier one was.
        let mut order: Vec<usize> = (0..lengths.len()).collect();
        order.sort_by_key(|&index| Reverse(lengths[index]));
        let Some(&longest) = order.first() else { return Ok(Vec::new()) };

        let sizes = if model.backend().device().is_cpu() { CPU } else { GPU };
        let rows = sizes.rows.min(sizes.cached_tokens / self.max_new_tokens.max(1));
        let inputs = (rows / self.rows_per_input().max(1)).max(1);
        let tokens = order.iter().take(inputs).fold(0, |sum, &index| lengths[index].saturating_add(sum));
        let room = self.room(inputs.min(order.len()), tokens.min(sizes.cached_tokens).max(lengths[longest]));
        let batches = fill_batches(&order, lengths, sizes.encoded_tokens, inputs.div_ceil(4));
        self.feed(Running::new(self, model, room, examples, lengths)?, &batches, source, progress)
    }

    fn room(&self, inputs: usize, source_tokens: usize) -> Room {
        Room { inputs, source_tokens, branches: self.rows_per_input(), steps: self.max_new_tokens }
    }

    fn feed<E: From<candle_core::Error>>(
        &self,
        mut running: Running,
        batches: &[Vec<usize>],
        mut source: impl FnMut(&[usize], Option<&[usize]>) -> std::result::Result<Source, E>,
        mut progress: impl FnMut(usize),
    ) -> std::result::Result<Vec<Vec<Output>>, E> {
        let mut batches = batches.iter().map(Vec::as_slice).peekable();
        loop {
            while let Some(batch) = batches.next_if(|batch| running.is_idle() || running.fits(batch)) {
                running.admit(batch, &source(batch, batches.peek().copied())?)?;
            }
            if running.is_idle() {
                return Ok(running.outputs);
            }
            match running.step()? {
                0 => {}
                done => progress(done),
            }
        }
    }
}

/// The likeliest next token, again and again, for each source sequence.
pub fn greedy(model: &Model, source: &Source, max_new_tokens: usize) -> Result<Vec<Output>> {
    let search = Search { max_new_tokens, ..Search::default() };
    Ok(search.run(model, source, &vec![0; source.lengths.len()])?.into_iter().flatten().collect())
}
