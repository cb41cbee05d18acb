//! Decoding a token at a time, with a key-value cache.

use candle_core::{Result, Tensor, bail};
use sal_kernels::attention::{Codes, Inputs, Layout, Span};
use sal_kernels::rows::Indices;
use sal_kernels::{Replay, Varying};

use crate::batch::{MAX_SEQUENCE_TOKENS, positions};
use crate::layers::Core;
use crate::model::cross_layout;
use crate::{Model, Source};

/// The decoder's state for a batch of sequences being written, called rows.
pub struct Decoding<'a> {
    model: &'a Model,
    source_lengths: Vec<usize>,
    /// For each attention sub-layer, keys and values: the source's for cross-attention, kept once
    /// however many rows share it, and `[slots * capacity, ..]` for self-attention.
    caches: Vec<Option<Tensor>>,
    /// The position of each row of a self-attention cache.
    cache_positions: Codes,
    rows: Vec<Row>,
    /// Finished rows that still run, after the others, so that a recorded step keeps its shapes.
    idle: Vec<Row>,
    /// On CUDA, a recorded step and its logits. A step is hundreds of tiny launches.
    replay: Option<(Replay, Tensor)>,
    capacity: usize,
    length: usize,
}

#[derive(Clone, Copy)]
struct Row {
    source: usize,
    /// Which part of the self-attention caches is this row's.
    slot: usize,
}

/// All that differs from one step to the next.
struct Step {
    tokens: Indices,
    /// Where each row's new keys and values go.
    newest: Indices,
    positions: Codes,
    own: Layout,
    cross: Layout,
}

impl<'a> Decoding<'a> {
    /// Encodes the source, and makes room for `capacity` steps of one row for each sequence.
    pub fn new(model: &'a Model, source: &Source, capacity: usize) -> Result<Self> {
        if !(1..=MAX_SEQUENCE_TOKENS).contains(&capacity) {
            bail!("decoding takes 1 to {MAX_SEQUENCE_TOKENS} new tokens, not {capacity}");
        }
        let (params, slots) = (model.params(), source.lengths.len());
        let (memory, _) = model.encode(source, None, false)?;
        let caches = model.architecture().decoder.sublayers.iter().map(|sublayer| match &sublayer.core {
            Core::SelfAttention => {
                let width = sublayer.output.weight.shape()[1];
                Tensor::zeros((slots * capacity, 2 * width), memory.dtype(), memory.device()).map(Some)
            }
            Core::CrossAttention(keys_values) => keys_values.forward(params, &memory).map(Some),
            Core::FeedForward(_) => Ok(None),
        });
        Ok(Self {
            model,
            source_lengths: source.lengths.clone(),
            caches: caches.collect::<Result<_>>()?,
            cache_positions: positions(&vec![capacity; slots]),
            rows: (0..slots).map(|slot| Row { source: slot, slot }).collect(),
            idle: Vec::new(),
            replay: None,
            capacity,
            length: 0,
        })
    }

    /// Feeds each row its latest token, and returns the logits for its next: `[rows, vocabulary]`.
    /// The following step may overwrite them.
    pub fn step(&mut self, tokens: &[u32]) -> Result<Tensor> {
        if tokens.len() != self.rows.len() || tokens.is_empty() || self.length == self.capacity {
            bail!("decoding takes one token for each of {} rows, {} times", self.rows.len(), self.capacity);
        }
        if let Some(token) = tokens.iter().find(|&&token| token as usize >= self.model.vocabulary()) {
            bail!("token {token} is outside the vocabulary of {}", self.model.vocabulary());
        }
        let step = self.plan(tokens)?;
        self.length += 1;
        let inputs = [
            Varying::Indices(&step.tokens),
            Varying::Indices(&step.newest),
            Varying::Codes(&step.positions),
            Varying::Layout(&step.own),
            Varying::Layout(&step.cross),
        ];
        if let Some((replay, logits)) = &mut self.replay
            && replay.run(&inputs)?
        {
            return logits.narrow(0, 0, tokens.len());
        }
        let (logits, replay) = self.model.backend().record(&inputs, || self.run(&step))?;
        self.replay = replay.map(|replay| (replay, logits.clone()));
        logits.narrow(0, 0, tokens.len())
    }

    /// Drops the rows for which `keep` is false. Nothing is copied.
    pub fn retain(&mut self, keep: impl IntoIterator<Item = bool>) {
        let mut keep = keep.into_iter();
        self.idle.extend(self.rows.extract_if(.., |_| keep.next() == Some(false)));
        if self.replay.is_none() {
            self.idle.clear();
        }
    }

    fn plan(&self, tokens: &[u32]) -> Result<Step> {
        let rows = || self.rows.iter().chain(&self.idle);
        let starts = || rows().map(|row| row.slot * self.capacity);
        let spans =
            starts().enumerate().map(|(row, start)| Span::new(row..row + 1, start..start + self.length + 1));
        let sources: Vec<usize> = rows().map(|row| row.source).collect();
        Ok(Step {
            tokens: tokens.iter().copied().chain(self.idle.iter().map(|_| 0)).collect(),
            newest: starts().map(|start| (start + self.length) as u32).collect(),
            positions: rows().map(|_| self.length as i32).collect(),
            own: Layout::new(spans.collect(), self.cache_positions.values().len(), false)?,
            cross: cross_layout(&self.source_lengths, &vec![1; sources.len()], &sources)?,
        })
    }

    fn run(&self, step: &Step) -> Result<Tensor> {
        let (model, params, backend) = (self.model, self.model.params(), self.model.backend());
        let decoder = &model.architecture().decoder;
        let own = decoder.self_attention(params, step.own.clone(), &step.positions, &self.cache_positions)?;
        let cross = decoder.attention(step.cross.clone());
        let mut x = model.embed(&step.tokens)?;
        for (sublayer, cache) in decoder.sublayers.iter().zip(&self.caches) {
            let core = |projected: Tensor| {
                let (op, queries, keys_values) = match (&sublayer.core, cache) {
                    (Core::SelfAttention, Some(cache)) => {
                        let fused = Inputs::Fused(projected);
                        step.newest.set(backend, cache, &fused.keys_values()?)?;
                        (&own, fused.queries()?, cache.clone())
                    }
                    (Core::CrossAttention(_), Some(cache)) => (&cross, projected, cache.clone()),
                    (Core::FeedForward(activation), _) => {
                        return activation.forward(backend, &projected, None);
                    }
                    (_, None) => bail!("an attention sub-layer has no cache"),
                };
                Ok(op.forward(backend, &Inputs::Split { queries, keys_values })?.values)
            };
            (x, ()) = sublayer.around(params, &x, None, |projected| Ok((core(projected)?, ())))?;
        }
        model.architecture().head.precise(params, &decoder.finish(params, &x, None)?)
    }
}
