//! The fields of `config.json` that decide the network.

use sal_kernels::activation::Function;
use serde::{Deserialize, Serialize};

/// Which of the three networks a config describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Family {
    /// `pegasus_x`.
    PegasusX,
    /// `pegasus`.
    Pegasus,
    /// `bart`.
    Bart,
}

/// transformers' `PegasusXConfig`, `PegasusConfig` and `BartConfig`, with their names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "transformers documents these")]
pub struct PegasusConfig {
    pub model_type: Family,
    pub vocab_size: usize,
    pub d_model: usize,
    pub encoder_layers: usize,
    pub decoder_layers: usize,
    pub encoder_attention_heads: usize,
    pub decoder_attention_heads: usize,
    pub encoder_ffn_dim: usize,
    pub decoder_ffn_dim: usize,
    pub max_position_embeddings: usize,
    pub activation_function: String,
    pub scale_embedding: bool,
    pub tie_word_embeddings: bool,
    pub dropout: f32,
    pub attention_dropout: f32,
    pub activation_dropout: f32,
    pub init_std: f32,
    pub pad_token_id: u32,
    pub eos_token_id: u32,
    pub decoder_start_token_id: u32,
    /// For PegasusX alone, as are the next two.
    pub num_global_tokens: usize,
    pub block_size: usize,
    pub stagger_local_blocks: bool,
}

impl PegasusConfig {
    /// transformers' defaults for a family, which stand in for the fields that a file leaves out.
    pub fn new(model_type: Family) -> Self {
        let (x, bart) = (model_type == Family::PegasusX, model_type == Family::Bart);
        Self {
            model_type,
            vocab_size: if x { 96_103 } else { 50_265 },
            d_model: 1024,
            encoder_layers: if x { 16 } else { 12 },
            decoder_layers: if x { 16 } else { 12 },
            encoder_attention_heads: 16,
            decoder_attention_heads: 16,
            encoder_ffn_dim: 4096,
            decoder_ffn_dim: 4096,
            max_position_embeddings: if x { 16_384 } else { 1024 },
            activation_function: "gelu".into(),
            scale_embedding: x,
            tie_word_embeddings: true,
            dropout: 0.1,
            attention_dropout: 0.0,
            activation_dropout: 0.0,
            init_std: 0.02,
            pad_token_id: if bart { 1 } else { 0 },
            eos_token_id: if bart { 2 } else { 1 },
            decoder_start_token_id: if bart { 2 } else { 0 },
            num_global_tokens: 32,
            block_size: 512,
            stagger_local_blocks: true,
        }
    }

    /// Checks the fields, and returns the activation that they name.
    pub(crate) fn check(&self) -> Result<Function, String> {
        let tokens = || 0..=self.vocab_size.saturating_sub(1);
        sal_seq2seq::check_ranges([
            ("vocab_size", self.vocab_size, 1..=1 << 22),
            ("d_model", self.d_model, 4..=1 << 16),
            ("encoder_layers", self.encoder_layers, 1..=1 << 10),
            ("decoder_layers", self.decoder_layers, 1..=1 << 10),
            ("encoder_ffn_dim", self.encoder_ffn_dim, 1..=1 << 20),
            ("decoder_ffn_dim", self.decoder_ffn_dim, 1..=1 << 20),
            ("max_position_embeddings", self.max_position_embeddings, 1..=1 << 20),
            ("num_global_tokens", self.num_global_tokens, 1..=1 << 14),
            ("block_size", self.block_size, 1..=1 << 20),
            ("eos_token_id", self.eos_token_id as usize, tokens()),
            ("decoder_start_token_id", self.decoder_start_token_id as usize, tokens()),
        ])?;
        if ![2, self.encoder_attention_heads, self.decoder_attention_heads]
            .iter()
            .all(|&part| self.d_model.is_multiple_of(part))
        {
            return Err(format!(
                "has d_model {}, which must be even and a multiple of the heads",
                self.d_model
            ));
        }
        let name = &self.activation_function;
        Function::from_name(name).ok_or_else(|| format!("has an unknown activation_function, {name:?}"))
    }
}
