//! Decoding a token at a time, with a key-value cache.

use std::collections::HashSet;

use candle_core::{Result, Tensor, bail};
use sal_kernels::attention::{Codes, Inputs, Layout, Span};
use sal_kernels::rows::Indices;
use sal_kernels::{Replay, Varying};

use crate::batch::positions;
use crate::layers::{Core, Keep};
use crate::model::cross_layout;
use crate::{Model, Source};

/// The most tokens that all rows together have room for.
const MAX_CACHE_ROWS: usize = 1 << 20;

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
    /// Their rows in a table of absolute positions.
    position_rows: Option<Indices>,
    own: Layout,
    cross: Layout,
}

impl<'a> Decoding<'a> {
    /// Encodes the source, and starts one row for each sequence. There is room for `capacity` steps,
    /// and for each sequence to branch into `branches` rows.
    pub fn new(model: &'a Model, source: &Source, capacity: usize, branches: usize) -> Result<Self> {
        let (params, limit) = (model.params(), model.architecture().decoder.max_tokens());
        if !(1..=limit).contains(&capacity) {
            bail!("this model writes 1 to {limit} new tokens, not {capacity}");
        }
        let slots = source.lengths.len().saturating_mul(branches.max(1));
        if slots.saturating_mul(capacity) > MAX_CACHE_ROWS {
            bail!("{slots} rows of {capacity} tokens are past the cache's limit of {MAX_CACHE_ROWS} tokens");
        }
        let (memory, _) = model.encode(source, None, Keep::Nothing)?;
        let caches = model.architecture().decoder.sublayers.iter().map(|sublayer| match &sublayer.core {
            Core::SelfAttention | Core::BlockAttention { .. } => {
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
            rows: (0..source.lengths.len()).map(|slot| Row { source: slot, slot }).collect(),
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
        let mut inputs = vec![
            Varying::Indices(&step.tokens),
            Varying::Indices(&step.newest),
            Varying::Codes(&step.positions),
            Varying::Layout(&step.own),
            Varying::Layout(&step.cross),
        ];
        inputs.extend(step.position_rows.as_ref().map(Varying::Indices));
        if let Some((replay, logits)) = &mut self.replay
            && replay.run(&inputs)?
        {
            return logits.narrow(0, 0, tokens.len());
        }
        let (logits, replay) = self.model.backend().record(&inputs, || self.run(&step))?;
        self.replay = replay.map(|replay| (replay, logits.clone()));
        logits.narrow(0, 0, tokens.len())
    }

    /// Goes on with one row for each of `parents`, which are indices of the present rows. A row's first
    /// child takes over its cache, and only further children copy it.
    pub fn select(&mut self, parents: &[usize]) -> Result<()> {
        let mut inherited = vec![false; self.rows.len()];
        for &parent in parents {
            let Some(inherited) = inherited.get_mut(parent) else {
                bail!("there is no row {parent} to go on from")
            };
            *inherited = true;
        }
        if self.replay.is_some() {
            let live: HashSet<usize> = parents.iter().map(|&parent| self.rows[parent].source).collect();
            self.idle.extend(self.rows.iter().filter(|row| !live.contains(&row.source)));
        }
        let mut held: HashSet<usize> = parents.iter().map(|&parent| self.rows[parent].slot).collect();
        held.extend(self.idle.iter().map(|row| row.slot));
        let mut free =
            (0..self.cache_positions.values().len() / self.capacity).filter(|slot| !held.contains(slot));

        let (mut rows, mut from, mut to) = (Vec::with_capacity(parents.len()), Vec::new(), Vec::new());
        for &parent in parents {
            let mut row = self.rows[parent];
            if !std::mem::take(&mut inherited[parent]) {
                let Some(slot) = free.next() else {
                    bail!("decoding has no room for {} rows", parents.len())
                };
                let written =
                    |slot: usize| (slot * self.capacity) as u32..(slot * self.capacity + self.length) as u32;
                from.extend(written(row.slot));
                to.extend(written(slot));
                row.slot = slot;
            }
            rows.push(row);
        }
        self.rows = rows;
        if from.is_empty() {
            return Ok(());
        }
        let (backend, from, to) = (self.model.backend(), Indices::from_iter(from), Indices::from_iter(to));
        for (sublayer, cache) in self.model.architecture().decoder.sublayers.iter().zip(&self.caches) {
            if let Some(cache) = cache.as_ref().filter(|_| !matches!(sublayer.core, Core::CrossAttention(_)))
            {
                to.set(backend, cache, &from.gather(backend, cache)?)?;
            }
        }
        Ok(())
    }

    fn plan(&self, tokens: &[u32]) -> Result<Step> {
        let rows = || self.rows.iter().chain(&self.idle);
        let starts = || rows().map(|row| row.slot * self.capacity);
        let spans =
            starts().enumerate().map(|(row, start)| Span::new(row..row + 1, start..start + self.length + 1));
        let sources: Vec<usize> = rows().map(|row| row.source).collect();
        let positions = rows().map(|_| self.length as i32).collect();
        Ok(Step {
            tokens: tokens.iter().copied().chain(self.idle.iter().map(|_| 0)).collect(),
            newest: starts().map(|start| (start + self.length) as u32).collect(),
            position_rows: self
                .model
                .architecture()
                .decoder
                .positions
                .as_ref()
                .map(|table| table.rows(&positions)),
            positions,
            own: Layout::new(spans.collect(), self.cache_positions.values().len(), false)?,
            cross: cross_layout(&self.source_lengths, &vec![1; sources.len()], &sources)?,
        })
    }

    fn run(&self, step: &Step) -> Result<Tensor> {
        let (model, params, backend) = (self.model, self.model.params(), self.model.backend());
        let decoder = &model.architecture().decoder;
        let own = decoder.self_attention(params, step.own.clone(), &step.positions, &self.cache_positions)?;
        let cross = decoder.attention(step.cross.clone());
        let [mut x, _] =
            decoder.start(params, &model.embed(&step.tokens)?, step.position_rows.as_ref(), self.capacity)?;
        for (sublayer, cache) in decoder.sublayers.iter().zip(&self.caches) {
            let core = |projected: Tensor| {
                let (op, queries, keys_values) = match (&sublayer.core, cache) {
                    (Core::SelfAttention | Core::BlockAttention { .. }, Some(cache)) => {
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
            (x, _) = sublayer.around(params, &x, x.dim(0)?, None, core)?;
        }
        model.head(&decoder.finish(params, &x, None)?)
    }
}
