//! Reads, checks and identifies a Llama's weights.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use candle_core::{DType, Device, Tensor, pickle, safetensors};
use candle_transformers::models::llama::Config;
use sal_data::DataError;

use crate::error::Cause;
use crate::hash::Hasher;

const SAMPLES: u64 = 1024;
const SAMPLE_BYTES: u64 = 4096;

/// The tensors of a safetensors file or, if it ends in `.bin`, a PyTorch one.
pub(super) fn read(path: &Path, dtype: DType, device: &Device) -> Result<Vec<(String, Tensor)>, Cause> {
    let tensors = if path.extension().is_some_and(|extension| extension == "bin") {
        pickle::read_all(path)?
    } else {
        safetensors::load(path, &Device::Cpu)?.into_iter().collect()
    };
    tensors.into_iter().map(|(name, tensor)| Ok((name, tensor.to_dtype(dtype)?.to_device(device)?))).collect()
}

/// candle-transformers panics if a layer's tensor is missing or has another shape.
pub(super) fn check_layers(tensors: &HashMap<String, Tensor>, config: &Config) -> Result<(), Cause> {
    let (width, inner) = (config.hidden_size, config.intermediate_size);
    let keys = width / config.num_attention_heads * config.num_key_value_heads;
    let shapes: [(&str, &[usize]); 9] = [
        ("self_attn.q_proj", &[width, width]),
        ("self_attn.k_proj", &[keys, width]),
        ("self_attn.v_proj", &[keys, width]),
        ("self_attn.o_proj", &[width, width]),
        ("mlp.gate_proj", &[inner, width]),
        ("mlp.up_proj", &[inner, width]),
        ("mlp.down_proj", &[width, inner]),
        ("input_layernorm", &[width]),
        ("post_attention_layernorm", &[width]),
    ];
    let layers = config.num_hidden_layers;
    for layer in 0..layers {
        for (part, shape) in shapes {
            let name = format!("model.layers.{layer}.{part}.weight");
            let found = tensors.get(&name).ok_or_else(|| format!("there is no tensor {name}"))?.dims();
            if found != shape {
                return Err(format!("{name} has shape {found:?}, but config.json implies {shape:?}").into());
            }
        }
    }
    if tensors.contains_key(&format!("model.layers.{layers}.input_layernorm.weight")) {
        return Err(format!("they have more layers than the {layers} in config.json").into());
    }
    Ok(())
}

/// Hashes a file's size and up to 4 MiB spread evenly over it. That tells a model from its fine-tuned copy
/// without reading gigabytes, and survives a move or a rename.
pub(super) fn sample(path: &Path, hasher: &mut Hasher) -> sal_data::Result<()> {
    let mut run = || -> io::Result<()> {
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        hasher.number(size);
        let stride = size.div_ceil(SAMPLES).max(SAMPLE_BYTES);
        for index in 0..size.div_ceil(stride) {
            let mut block = Vec::new();
            file.seek(SeekFrom::Start(index * stride))?;
            (&file).take(SAMPLE_BYTES).read_to_end(&mut block)?;
            hasher.part(block);
        }
        Ok(())
    };
    run().map_err(|source| DataError::Read { path: path.into(), source })
}
