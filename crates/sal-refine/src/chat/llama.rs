//! Greedy decoding with candle-transformers' Llama.

use std::collections::HashMap;
use std::path::PathBuf;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Config, Llama};
use sal_data::ModelFiles;

use super::weights;
use crate::RefineError;
use crate::error::Cause;

/// A prompt is read this many tokens at a time. The attention scores are stored whole, so reading it at once
/// would take memory in the square of its length.
const PROMPT_CHUNK: usize = 128;

pub(super) struct Generator {
    llama: Llama,
    config: Config,
    end_tokens: Vec<u32>,
    dtype: DType,
    device: Device,
}

impl Generator {
    pub(super) fn load(
        model: &ModelFiles,
        files: &[PathBuf],
        config: Config,
        end_tokens: Vec<u32>,
        device: &Device,
    ) -> crate::Result<Self> {
        let failed = |action, source| RefineError::Model { model: model.name().to_owned(), action, source };
        let dtype = device.bf16_default_to_f32();
        let mut tensors = HashMap::new();
        for path in files {
            let read = weights::read(path, dtype, device);
            tensors.extend(read.map_err(|source| failed(format!("read {}", path.display()), source))?);
        }
        let llama = weights::check_layers(&tensors, &config)
            .and_then(|()| Ok(Llama::load(VarBuilder::from_tensors(tensors, dtype, device), &config)?))
            .map_err(|source| failed("load its weights".to_owned(), source))?;
        Ok(Self { llama, config, end_tokens, dtype, device: device.clone() })
    }

    /// Up to `limit` tokens that follow `prompt`, without the end token.
    pub(super) fn greedy(&self, prompt: &[u32], limit: usize) -> Result<Vec<u32>, Cause> {
        if let Some(id) = prompt.iter().find(|&&id| id as usize >= self.config.vocab_size) {
            return Err(format!("its tokenizer gives id {id}, which is past its `vocab_size`").into());
        }
        // The cache computes rotations for every position that its config allows.
        let config = Config { max_position_embeddings: prompt.len() + limit, ..self.config.clone() };
        let mut cache = Cache::new(true, self.dtype, &config, &self.device)?;
        let mut position = 0;
        let mut feed = |ids: &[u32]| {
            let input = Tensor::from_slice(ids, (1, ids.len()), &self.device)?;
            position += ids.len();
            self.llama.forward(&input, position - ids.len(), &mut cache)
        };

        let mut chunks = prompt.chunks(PROMPT_CHUNK);
        let mut logits = feed(chunks.next().ok_or("the prompt is empty")?)?;
        for chunk in chunks {
            logits = feed(chunk)?;
        }
        let mut reply = Vec::new();
        loop {
            let id = best(&logits.flatten_all()?.to_vec1()?).ok_or("its logits are not finite")?;
            if self.end_tokens.contains(&id) {
                return Ok(reply);
            }
            reply.push(id);
            if reply.len() >= limit {
                return Ok(reply);
            }
            logits = feed(&[id])?;
        }
    }
}

/// The first of the largest logits, if all are finite.
fn best(logits: &[f32]) -> Option<u32> {
    let mut best = (0, f32::NEG_INFINITY);
    for (id, &logit) in (0..).zip(logits) {
        if !logit.is_finite() {
            return None;
        }
        if logit > best.1 {
            best = (id, logit);
        }
    }
    Some(best.0)
}
