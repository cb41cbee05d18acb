//! An encoder-decoder with its weights: the forward and backward passes.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{Result, Tensor, bail};
use sal_kernels::attention::{Layout, Span};
use sal_kernels::rows::Indices;
use sal_kernels::{Backend, Grads, Key, Params, Values};

use crate::batch::{check_lengths, positions, ranges};
use crate::layers::{Keep, Linear, Scope, Sites, StackTape};
use crate::{Architecture, Noise, Source, Target, Tokens};

/// An encoder-decoder. Clones share the weights. It can be trained unless its backend is
/// [for inference](Backend::for_inference).
#[derive(Clone, Debug)]
pub struct Model {
    architecture: Arc<Architecture>,
    params: Params,
    recompute: bool,
}

/// What [`Model::backward`] needs from [`Model::forward`].
pub struct Tape {
    encoder: StackTape,
    decoder: StackTape,
    decoder_inputs: Indices,
    /// The head's input.
    hidden: Tensor,
}

/// The gradients of a [`Source`].
#[derive(Clone, Debug)]
pub struct SourceGrads {
    /// `[tokens, width]`.
    pub embeddings: Tensor,
    /// That of the extra bias's table, if there was one.
    pub bias_table: Option<Tensor>,
}

impl Model {
    /// Asks `value` for each weight by name.
    pub fn new<V: Into<Values>>(
        architecture: Architecture,
        backend: &Backend,
        value: impl FnMut(&str) -> Result<V>,
    ) -> Result<Self> {
        let params = Params::load(architecture.plan.clone(), &architecture.uses(), backend, value)?;
        Ok(Self { architecture: architecture.into(), params, recompute: false })
    }

    /// With random weights, drawn as for training from scratch.
    pub fn random(architecture: Architecture, backend: &Backend, key: Key) -> Result<Self> {
        let params = Params::random(architecture.plan.clone(), &architecture.uses(), backend, key)?;
        Ok(Self { architecture: architecture.into(), params, recompute: false })
    }

    /// With `recompute`, a [`Tape`] keeps only each sub-layer's input, and the backward pass computes
    /// the rest again. The gradients are the same.
    pub fn with_recomputation(self, recompute: bool) -> Self {
        Self { recompute, ..self }
    }

    fn keep(&self) -> Keep {
        if self.recompute { Keep::Inputs } else { Keep::All }
    }

    /// The network.
    pub fn architecture(&self) -> &Architecture {
        &self.architecture
    }

    /// The weights.
    pub fn params(&self) -> &Params {
        &self.params
    }

    /// Where the model runs.
    pub fn backend(&self) -> &Backend {
        self.params.backend()
    }

    /// The number of token ids.
    pub fn vocabulary(&self) -> usize {
        self.architecture.embedding.shape()[0]
    }

    /// The width of an embedding.
    pub fn width(&self) -> usize {
        self.architecture.embedding.shape()[1]
    }

    /// Word embeddings, `[tokens, width]`.
    pub fn embed(&self, ids: &Indices) -> Result<Tensor> {
        self.params.rows(&self.architecture.embedding, ids)
    }

    /// Adds the gradient of [`embed`](Self::embed)'s result to the embedding table's.
    pub fn embed_backward(&self, ids: &Indices, d_embeddings: &Tensor, grads: &mut Grads) -> Result<()> {
        let (backend, table) = (self.backend(), grads.get(&self.architecture.embedding)?);
        let Some(frozen) = self.architecture.tokens.frozen.filter(|frozen| ids.values().contains(frozen))
        else {
            return ids.add(backend, &table, d_embeddings);
        };
        let (rows, ids): (Vec<u32>, Vec<u32>) =
            (0..).zip(ids.values()).filter(|(_, id)| **id != frozen).unzip();
        if rows.is_empty() {
            return Ok(());
        }
        Indices::from_iter(ids).add(backend, &table, &Indices::from_iter(rows).gather(backend, d_embeddings)?)
    }

    /// A source of plain word embeddings.
    pub fn source(&self, tokens: &Tokens) -> Result<Source> {
        check_lengths("source", tokens.lengths())?;
        Ok(Source::new(self.embed(tokens.ids())?, tokens.lengths().to_vec()))
    }

    /// The logits for each label, `[target tokens, vocabulary]`. Dropout is on if there is `noise`.
    pub fn forward(&self, source: &Source, target: &Target, noise: Option<&Noise>) -> Result<(Tensor, Tape)> {
        let (lengths, decoder) = (target.labels.lengths(), &self.architecture.decoder);
        check_lengths("target", lengths)?;
        if target.sources.len() != lengths.len() {
            bail!("{} targets name {} sources", lengths.len(), target.sources.len());
        }
        let keys: Vec<_> = ranges(&source.lengths).collect();
        let seen = target.sources.iter().zip(lengths).map(|(&source, &length)| match keys.get(source) {
            Some(keys) => Ok((length, keys.clone())),
            None => bail!("a target names source {source}, of {}", keys.len()),
        });
        let cross = cross_layout(seen.collect::<Result<Vec<_>>>()?, source.lengths.iter().sum())?;
        self.backend().run(|| {
            let (memory, encoder) = self.encode(source, noise, self.keep())?;
            let sites = noise.map(|noise| {
                let (key, tokens) = (noise.key.named("decoder"), noise.target_places(target));
                let source = noise.source_places(&source.lengths);
                source.map(|source| Sites { key, rates: noise.rates, rows: tokens.clone(), tokens, source })
            });
            let positions = positions(lengths);
            let scope = Scope {
                own: decoder.self_attention(
                    &self.params,
                    Layout::within(lengths, true)?,
                    &positions,
                    &positions,
                )?,
                positions,
                blocks: None,
                cross: Some((decoder.attention(cross), memory)),
                sites: sites.transpose()?,
            };
            let decoder_inputs = target.shifted(self.architecture.tokens.start);
            let (hidden, decoder) =
                decoder.forward(&self.params, scope, &self.embed(&decoder_inputs)?, self.keep())?;
            let logits = self.head(&hidden)?;
            Ok((logits, Tape { encoder, decoder, decoder_inputs, hidden }))
        })
    }

    /// Adds the weights' gradients to `grads`, and returns the source's. If the source came from
    /// [`embed`](Self::embed), pass its gradient on to [`embed_backward`](Self::embed_backward).
    pub fn backward(&self, tape: Tape, d_logits: &Tensor, grads: &mut Grads) -> Result<SourceGrads> {
        let (Architecture { encoder, decoder, head, .. }, params) = (&*self.architecture, &self.params);
        self.backend().run(|| {
            let (head, d_logits) =
                (Linear::new(head.clone()), d_logits.detach().to_dtype(self.backend().dtype())?);
            let d_output = head.input_gradient(params, &d_logits)?;
            head.weight_gradients(params, &tape.hidden, &d_logits, grads)?;
            let (d_inputs, shared) = decoder.backward(params, tape.decoder, &d_output, grads)?;
            self.embed_backward(&tape.decoder_inputs, &d_inputs, grads)?;
            let Some((_, d_memory)) = shared.memory else {
                bail!("the decoder's tape has no encoder output")
            };
            let (embeddings, mut shared) = encoder.backward(params, tape.encoder, &d_memory, grads)?;
            Ok(SourceGrads { embeddings, bias_table: shared.tables.pop() })
        })
    }

    /// The logits, in f32 at any precision.
    pub(crate) fn head(&self, hidden: &Tensor) -> Result<Tensor> {
        let Architecture { head, logits_bias, .. } = self.architecture();
        Linear { weight: head.clone(), bias: logits_bias.clone() }.precise(&self.params, hidden)
    }

    pub(crate) fn encode(
        &self,
        source: &Source,
        noise: Option<&Noise>,
        keep: Keep,
    ) -> Result<(Tensor, StackTape)> {
        check_lengths("source", &source.lengths)?;
        let want = [source.lengths.iter().sum(), self.width()];
        if source.embeddings.dims() != want {
            bail!("the source's embeddings have shape {:?}, expected {want:?}", source.embeddings.dims());
        }
        self.params.refresh()?;
        let encoder = &self.architecture.encoder;
        let (lengths, blocks) = (&source.lengths, encoder.blocks.as_ref());
        let positions = source.positions.clone().unwrap_or_else(|| positions(lengths));
        if positions.values().len() != want[0] {
            bail!("the source has {} positions for {} tokens", positions.values().len(), want[0]);
        }
        let layout =
            blocks.map_or_else(|| Layout::within(lengths, false), |blocks| blocks.layout(lengths, false))?;
        let mut own = encoder.self_attention(&self.params, layout, &positions, &positions)?;
        own.biases.extend(source.bias.clone());
        let sites = noise.map(|noise| {
            let (key, rates) = (noise.key.named("encoder"), noise.rates);
            noise.source_places(lengths).map(|tokens| {
                let rows = blocks
                    .map_or(tokens.clone(), |blocks| noise.places_with_globals(lengths, blocks.count()));
                Sites { key, rates, rows, source: tokens.clone(), tokens }
            })
        });
        let blocks =
            blocks.map(|blocks| blocks.layout(lengths, true).map(|shifted| (lengths.len(), shifted)));
        let scope =
            Scope { positions, own, blocks: blocks.transpose()?, cross: None, sites: sites.transpose()? };
        encoder.forward(&self.params, scope, &source.embeddings.detach().contiguous()?, keep)
    }
}

/// From each target sequence's length, and the rows of its source among `rows`. Neighbours with one
/// source make one span.
pub(crate) fn cross_layout(
    targets: impl IntoIterator<Item = (usize, Range<usize>)>,
    rows: usize,
) -> Result<Layout> {
    let (mut spans, mut end) = (Vec::<Span>::new(), 0);
    for (length, keys) in targets {
        end += length;
        match spans.last_mut() {
            Some(last) if last.keys[0] == keys => last.queries.end = end,
            _ => spans.push(Span::new(end - length..end, keys)),
        }
    }
    Layout::new(spans, rows, false)
}
