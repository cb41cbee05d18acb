//! A network, described as data.

use std::ops::RangeInclusive;

use sal_data::{ModelFiles, read_json};
use sal_kernels::{Plan, Slot, Uses};

use crate::Result;
use crate::layers::{Stack, SubLayer};

/// Everything about a model but its weights' values.
#[derive(Clone, Debug)]
pub struct Architecture {
    /// Every weight, under its name in the checkpoint.
    pub plan: Plan,
    /// The word embeddings, `[vocabulary, width]`.
    pub embedding: Slot,
    /// Reads the source.
    pub encoder: Stack,
    /// Reads the target so far, and the encoder's output.
    pub decoder: Stack,
    /// The weight that gives the logits, `[vocabulary, width]`. It may be the embedding.
    pub head: Slot,
    /// Added to the logits, and never trained: `[1, vocabulary]`.
    pub logits_bias: Option<Slot>,
    /// The ids that decoding starts and ends with.
    pub tokens: SpecialTokens,
    /// The rates that the model was pretrained with.
    pub dropout: DropoutRates,
    /// The `config.json` to save beside the weights.
    pub config: serde_json::Value,
    /// The `generation_config.json`, if there is one.
    pub generation: Option<serde_json::Value>,
}

impl Architecture {
    /// Keeps a checkpoint's own config files, to save them again as they are.
    pub fn with_configs(self, Configs { config, generation }: Configs) -> Self {
        Self { config, generation, ..self }
    }

    pub(crate) fn uses(&self) -> Uses {
        let layers = self.encoder.sublayers.iter().chain(&self.decoder.sublayers).flat_map(SubLayer::linears);
        let linear = layers.map(|layer| &layer.weight).chain([&self.head]).cloned().collect();
        Uses { linear, rows: vec![self.embedding.clone()] }
    }
}

/// A checkpoint's `config.json` and `generation_config.json`.
pub struct Configs {
    config: serde_json::Value,
    generation: Option<serde_json::Value>,
}

impl Configs {
    /// Call it before opening the weights: offline, a model whose weights are cached counts as whole.
    pub fn read(files: &ModelFiles) -> Result<Self> {
        let generation = files.optional("generation_config.json")?.map(read_json).transpose()?;
        Ok(Self { config: read_json(files.file("config.json")?)?, generation })
    }
}

/// The `model_type` in a checkpoint's `config.json`, if it has one.
pub fn model_type(files: &ModelFiles) -> Result<Option<String>> {
    #[derive(serde::Deserialize)]
    struct Config {
        model_type: Option<String>,
    }
    Ok(read_json::<Config>(files.file("config.json")?)?.model_type)
}

/// For a backbone's config: says which field, if any, is outside its range.
pub fn check_ranges<const N: usize>(
    fields: [(&str, usize, RangeInclusive<usize>); N],
) -> std::result::Result<(), String> {
    match fields.into_iter().find(|(_, value, range)| !range.contains(value)) {
        Some((field, value, range)) => {
            Err(format!("has {field} {value}, which must be from {} to {}", range.start(), range.end()))
        }
        None => Ok(()),
    }
}

/// Token ids with a meaning to the decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpecialTokens {
    /// The decoder's first input.
    pub start: u32,
    /// Ends a sequence.
    pub end: u32,
    /// A token whose embedding gets no gradient from being looked up: PyTorch's `padding_idx`.
    pub frozen: Option<u32>,
}

/// The share of values dropped at each kind of site.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DropoutRates {
    /// A stack's input, and each sub-layer's output.
    pub residual: f32,
    /// Attention weights.
    pub attention: f32,
    /// The inside of feed-forward layers.
    pub activation: f32,
    /// A stack's output.
    pub output: f32,
}

impl DropoutRates {
    /// One rate everywhere, as in T5.
    pub fn all(rate: f32) -> Self {
        Self { residual: rate, attention: rate, activation: rate, output: rate }
    }
}
