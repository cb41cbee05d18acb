//! The fields of `config.json` that decide the network.

use sal_kernels::activation::{Activation, Function};
use serde::{Deserialize, Serialize};

/// transformers' `T5Config`, with its names and defaults, which are t5-small's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct T5Config {
    /// Always `t5`, or `mt5` for the same network.
    pub model_type: String,
    /// The number of token ids.
    pub vocab_size: usize,
    /// The width of the residual stream.
    pub d_model: usize,
    /// The width of one head.
    pub d_kv: usize,
    /// The width inside a feed-forward layer.
    pub d_ff: usize,
    /// The encoder's layers.
    pub num_layers: usize,
    /// The decoder's layers, if not as many.
    pub num_decoder_layers: Option<usize>,
    /// The heads in each attention.
    pub num_heads: usize,
    /// The rows of each relative bias table.
    pub relative_attention_num_buckets: usize,
    /// Where the last bucket would end if it were not open.
    pub relative_attention_max_distance: usize,
    /// The dropout rate at every site.
    pub dropout_rate: f32,
    /// Added to the variance in each norm.
    pub layer_norm_epsilon: f32,
    /// `relu` for T5 and `gated-gelu` for v1.1 and Flan; also `gelu` and `silu`, gated or not.
    pub feed_forward_proj: String,
    /// Whether the head is the embedding table. False for v1.1 and Flan.
    pub tie_word_embeddings: bool,
    /// Whether the decoder's output is divided by the root of its width. If absent, it is exactly
    /// when the embeddings are tied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_decoder_outputs: Option<bool>,
    /// The decoder's first input.
    pub decoder_start_token_id: u32,
    /// Ends a sequence.
    pub eos_token_id: u32,
}

impl Default for T5Config {
    fn default() -> Self {
        Self {
            model_type: "t5".into(),
            vocab_size: 32_128,
            d_model: 512,
            d_kv: 64,
            d_ff: 2048,
            num_layers: 6,
            num_decoder_layers: None,
            num_heads: 8,
            relative_attention_num_buckets: 32,
            relative_attention_max_distance: 128,
            dropout_rate: 0.1,
            layer_norm_epsilon: 1e-6,
            feed_forward_proj: "relu".into(),
            tie_word_embeddings: true,
            scale_decoder_outputs: None,
            decoder_start_token_id: 0,
            eos_token_id: 1,
        }
    }
}

impl T5Config {
    /// t5-base.
    pub fn base() -> Self {
        Self { d_model: 768, d_ff: 3072, num_layers: 12, num_heads: 12, ..Self::default() }
    }

    /// t5-large.
    pub fn large() -> Self {
        Self { d_model: 1024, d_ff: 4096, num_layers: 24, num_heads: 16, ..Self::default() }
    }

    pub(crate) fn decoder_layers(&self) -> usize {
        self.num_decoder_layers.unwrap_or(self.num_layers)
    }

    /// Checks the fields, and returns the activation that they name.
    pub(crate) fn check(&self) -> Result<Activation, String> {
        let buckets = self.relative_attention_num_buckets;
        sal_seq2seq::check_ranges([
            ("vocab_size", self.vocab_size, 1..=1 << 22),
            ("d_model", self.d_model, 1..=1 << 16),
            ("d_kv", self.d_kv, 1..=1 << 10),
            ("d_ff", self.d_ff, 1..=1 << 20),
            ("num_layers", self.num_layers, 1..=1 << 10),
            ("num_decoder_layers", self.decoder_layers(), 1..=1 << 10),
            ("num_heads", self.num_heads, 1..=1 << 10),
            ("relative_attention_num_buckets", buckets, 4..=1 << 12),
            (
                "relative_attention_max_distance",
                self.relative_attention_max_distance,
                buckets / 2 + 1..=1 << 16,
            ),
            (
                "decoder_start_token_id",
                self.decoder_start_token_id as usize,
                0..=self.vocab_size.saturating_sub(1),
            ),
            ("eos_token_id", self.eos_token_id as usize, 0..=self.vocab_size.saturating_sub(1)),
        ])?;
        let gated = self.feed_forward_proj.strip_prefix("gated-");
        let function = match gated {
            // For historical reasons this one name means the tanh form.
            Some("gelu") => Some(Function::GeluTanh),
            _ => Function::from_name(gated.unwrap_or(&self.feed_forward_proj)),
        };
        let function = function
            .ok_or_else(|| format!("has an unknown feed_forward_proj, {:?}", self.feed_forward_proj))?;
        Ok(Activation { function, gated: gated.is_some() })
    }
}
