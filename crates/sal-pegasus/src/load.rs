//! Pretrained checkpoints.

use sal_data::{ModelFiles, read_json};
use sal_kernels::Backend;
use sal_seq2seq::{Configs, Error, Model, Result, WeightFiles};
use serde_json::{Map, Value, json};

use crate::architecture::{EMBEDDING, HEAD};
use crate::{Family, PegasusConfig};

/// The values of `model_type` that [`load`] takes.
pub const MODEL_TYPES: [&str; 3] = ["pegasus_x", "pegasus", "bart"];

/// Loads the config and weights of a hub model or a folder.
pub fn load(files: &ModelFiles, backend: &Backend) -> Result<Model> {
    let mut config = read_config(files)?;
    let (configs, weights) = (Configs::read(files)?, WeightFiles::open(files)?);
    // A checkpoint saved without its head has no `model.` before its names.
    let stored = |name: &str| {
        name.strip_prefix("model.").filter(|short| weights.contains(short)).unwrap_or(name).to_owned()
    };
    // A tied table is stored once, under any one of its names.
    let names = [EMBEDDING, "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", HEAD]
        .map(stored);
    let embedding = names.iter().find(|name| weights.contains(name)).unwrap_or(&names[0]);
    config.tie_word_embeddings = config.tie_word_embeddings && !weights.differs(HEAD, embedding)?;

    let architecture =
        config.architecture_of(files.name(), &|name| weights.contains(&stored(name)))?.with_configs(configs);
    weights.load(
        architecture,
        backend,
        |name| if name == EMBEDDING { embedding.clone() } else { stored(name) },
    )
}

/// The family's defaults, with the file's fields in their place.
fn read_config(files: &ModelFiles) -> Result<PegasusConfig> {
    let fields: Map<String, Value> = read_json(files.file("config.json")?)?;
    let refuse = |field: &str, error| Error::Config {
        model: files.name().into(),
        problem: format!("has a wrong {field}: {error}"),
    };
    let family: Family = serde_json::from_value(fields.get("model_type").cloned().unwrap_or_default())
        .map_err(|error| refuse("model_type", error))?;
    // One at a time, so that an error names its field.
    fields.into_iter().filter(|(_, value)| !value.is_null()).try_fold(
        PegasusConfig::new(family),
        |config, (field, value)| {
            let mut config = json!(config);
            config[&field] = value;
            serde_json::from_value(config).map_err(|error| refuse(&field, error))
        },
    )
}
