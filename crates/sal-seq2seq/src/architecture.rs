//! A network, described as data.

use sal_kernels::{Plan, Slot};

use crate::layers::{Linear, Stack};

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
    /// Gives the logits. Its weight may be the embedding.
    pub head: Linear,
    /// The ids that decoding starts and ends with.
    pub tokens: SpecialTokens,
    /// The rates that the model was pretrained with.
    pub dropout: DropoutRates,
    /// The `config.json` to save beside the weights.
    pub config: serde_json::Value,
}

/// Token ids with a meaning to the decoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpecialTokens {
    /// The decoder's first input.
    pub start: u32,
    /// Ends a sequence.
    pub end: u32,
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
