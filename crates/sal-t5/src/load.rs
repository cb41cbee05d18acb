//! Pretrained checkpoints.

use sal_data::{ModelFiles, read_json};
use sal_kernels::Backend;
use sal_seq2seq::{Error, Model, Result, WeightFiles};

use crate::T5Config;
use crate::architecture::{EMBEDDING, HEAD};

/// Loads `config.json` and the safetensors weights of a hub model or a folder.
pub fn load(files: &ModelFiles, backend: &Backend) -> Result<Model> {
    let path = files.file("config.json")?;
    let original: serde_json::Value = read_json(&path)?;
    if let Some(kind) = original.get("model_type").filter(|kind| *kind != "t5" && *kind != "mt5") {
        return Err(Error::Config {
            model: files.name().into(),
            problem: format!("has model_type {kind}, not \"t5\""),
        });
    }
    let mut config: T5Config = read_json(&path)?;
    let weights = WeightFiles::open(files)?;

    // A tied table is stored once, under any one of its names.
    let names = [EMBEDDING, "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", HEAD];
    let embedding = names.into_iter().find(|name| weights.contains(name)).unwrap_or(EMBEDDING);
    // transformers 5 writes `tie_word_embeddings: true` for every T5, and goes by the file: a head
    // that differs from the embedding is not tied.
    config.scale_decoder_outputs.get_or_insert(config.tie_word_embeddings);
    config.tie_word_embeddings &= !weights.contains(HEAD) || weights.same(HEAD, embedding);

    let mut architecture = config.architecture_of(files.name())?;
    architecture.config = original;
    weights.load(architecture, backend, |name| if name == EMBEDDING { embedding } else { name }.to_owned())
}
