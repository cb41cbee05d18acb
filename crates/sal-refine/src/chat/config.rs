//! Reads a Llama's `config.json`, and refuses what candle-transformers would ignore and so get wrong.

use candle_transformers::models::llama::{Config, Llama3RopeConfig, LlamaConfig, LlamaEosToks};
use sal_data::{ModelFiles, read_json};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{RefineError, Result};

pub(super) const CONFIG_FILE: &str = "config.json";

pub(super) struct ModelConfig {
    pub llama: Config,
    /// From `generation_config.json`, or else from `config.json`.
    pub end_tokens: Vec<u32>,
}

/// The fields that `LlamaConfig` lacks.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Extras {
    model_type: Option<String>,
    hidden_act: Option<String>,
    head_dim: Option<usize>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    quantization_config: Option<Value>,
    /// Newer files have this in place of `rope_scaling` and `rope_theta`.
    rope_parameters: Option<Map<String, Value>>,
    rope_scaling: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Generation {
    eos_token_id: Option<LlamaEosToks>,
}

impl ModelConfig {
    pub(super) fn read(model: &ModelFiles) -> Result<Self> {
        let path = model.file(CONFIG_FILE)?;
        let llama = parse(read_json(&path)?, read_json(&path)?)
            .map_err(|problem| RefineError::Unsupported { path, problem })?;
        let generation =
            model.optional("generation_config.json")?.map(read_json::<Generation>).transpose()?;
        let end_tokens = match generation.and_then(|file| file.eos_token_id).or(llama.eos_token_id.clone()) {
            Some(LlamaEosToks::Single(id)) => vec![id],
            Some(LlamaEosToks::Multiple(ids)) => ids,
            None => Vec::new(),
        };
        Ok(Self { llama, end_tokens })
    }
}

fn parse(extras: Extras, mut file: Map<String, Value>) -> std::result::Result<Config, String> {
    match extras.model_type.as_deref() {
        Some("llama") => {}
        Some(other) => {
            return Err(format!("refinement needs a \"llama\" model, but `model_type` is {other:?}"));
        }
        None => return Err("there is no `model_type`".to_owned()),
    }
    let rope = extras.rope_scaling.or(extras.rope_parameters).unwrap_or_default();
    file.remove("rope_scaling");
    file.extend(rope.get("rope_theta").map(|theta| ("rope_theta".to_owned(), theta.clone())));
    let config = LlamaConfig::deserialize(Value::from(file)).map_err(|error| error.to_string())?;
    let mut config = config.into_config(false);
    config.rope_scaling = scaling(rope)?;

    let (width, heads, key_heads) =
        (config.hidden_size, config.num_attention_heads, config.num_key_value_heads);
    if [width, heads, key_heads, config.num_hidden_layers, config.intermediate_size].contains(&0)
        || !heads.is_multiple_of(key_heads)
        || !width.is_multiple_of(heads.saturating_mul(2))
    {
        return Err(format!(
            "its sizes do not fit together: {} layers, width {width}, {heads} heads, {key_heads} key-value heads",
            config.num_hidden_layers
        ));
    }
    let unsupported = [
        ("a `hidden_act` other than silu", extras.hidden_act.is_some_and(|name| name != "silu")),
        ("a `head_dim` other than width / heads", extras.head_dim.is_some_and(|size| size != width / heads)),
        ("`attention_bias`", extras.attention_bias == Some(true)),
        ("`mlp_bias`", extras.mlp_bias == Some(true)),
        ("`quantization_config`", extras.quantization_config.is_some()),
    ];
    match unsupported.iter().find(|(_, is_used)| *is_used) {
        Some((feature, _)) => Err(format!("{feature} is not supported")),
        None => Ok(config),
    }
}

fn scaling(rope: Map<String, Value>) -> std::result::Result<Option<Llama3RopeConfig>, String> {
    match rope.get("rope_type").or(rope.get("type")).and_then(Value::as_str) {
        None | Some("default") => Ok(None),
        Some("llama3") => {
            serde_json::from_value(rope.into()).map_err(|error| format!("RoPE scaling: {error}"))
        }
        Some(other) => Err(format!("RoPE scaling of type {other:?} is not supported")),
    }
}
