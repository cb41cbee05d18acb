//! A vision transformer's patch features (Dosovitskiy et al. 2021), for the ViT row of SaL's Table 4.

use candle_core::Tensor;
use image::RgbImage;
use sal_data::{Matrix, ModelFiles};
use sal_kernels::Backend;
use sal_kernels::conv::{Activation, Conv};
use sal_kernels::norm::Norm;
use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, matrix};
use super::layers::{Attention, FeedForward, layer_norm, projection};
use super::processor::{Processor, Size};
use crate::Result;

/// transformers' `ViTConfig`, with its names and defaults.
#[derive(Serialize, Deserialize)]
#[serde(default)]
struct Config {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    hidden_act: String,
    layer_norm_eps: f32,
    image_size: usize,
    patch_size: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            hidden_size: 768,
            intermediate_size: 3072,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            hidden_act: "gelu".into(),
            layer_norm_eps: 1e-12,
            image_size: 224,
            patch_size: 16,
        }
    }
}

/// Each step is preceded by its norm.
struct Layer {
    attention: (Norm, Attention),
    feed_forward: (Norm, FeedForward),
}

impl Layer {
    fn load(checkpoint: &mut Checkpoint, name: &str, config: &Config) -> Result<Self> {
        let (width, heads) = (config.hidden_size, config.num_attention_heads);
        let [before, after] = ["before", "after"].map(|part| {
            layer_norm(checkpoint, &format!("{name}.layernorm_{part}"), width, config.layer_norm_eps)
        });
        let parts = ["attention.query", "attention.key", "attention.value", "output.dense"];
        let attention = Attention::load(checkpoint, &format!("{name}.attention"), parts, width, heads)?;
        let (parts, function) =
            (["intermediate.dense", "output.dense"], checkpoint.function(&config.hidden_act)?);
        let feed_forward =
            FeedForward::load(checkpoint, name, parts, [width, config.intermediate_size], function)?;
        Ok(Self { attention: (before?, attention), feed_forward: (after?, feed_forward) })
    }

    fn forward(&self, backend: &Backend, x: &Tensor) -> Result<Tensor> {
        let (norm, attention) = &self.attention;
        let x = attention.forward(backend, [&norm.forward(backend, x)?; 3], x)?;
        let (norm, feed_forward) = &self.feed_forward;
        feed_forward.forward(backend, &norm.forward(backend, &x)?, &x)
    }
}

/// A ViT, which gives one feature for each square patch of an image.
pub struct Vit {
    backend: Backend,
    processor: Processor,
    embedding: Conv,
    /// `[1, width]`.
    class_token: Tensor,
    /// `[1 + patches, width]`.
    positions: Tensor,
    layers: Vec<Layer>,
    norm: Norm,
    /// The id or folder, for errors.
    model: String,
    name: String,
}

impl Vit {
    /// The hub id of the usual model.
    pub const DEFAULT_MODEL: &str = "google/vit-base-patch16-224";

    /// Loads a `ViTModel` or `ViTForImageClassification` checkpoint.
    pub fn load(files: &ModelFiles, backend: &Backend) -> Result<Self> {
        let mut checkpoint = Checkpoint::open(files, "vit", backend)?;
        let (config, processor) = (checkpoint.config::<Config>()?, checkpoint.processor(Processor::VIT)?);
        let Config { hidden_size: width, image_size: side, patch_size: patch, .. } = config;
        if processor.size != (Size::Exact { width: side, height: side }) || !(1..=side).contains(&patch) {
            return Err(checkpoint.error(format!(
                "has image_size {side} and patch_size {patch}, which do not fit its preprocessor's size"
            )));
        }
        let root = if checkpoint.contains("vit.layernorm.weight") { "vit." } else { "" };
        let (name, tokens) = (|part: &str| format!("{root}embeddings.{part}"), 1 + (side / patch).pow(2));
        let shape = [width, 3, patch, patch];
        Ok(Self {
            backend: checkpoint.backend.clone(),
            processor,
            embedding: projection(
                &mut checkpoint,
                &name("patch_embeddings.projection"),
                &shape,
                Activation::None,
            )?,
            class_token: checkpoint.tensor(&name("cls_token"), &[1, 1, width])?.squeeze(0)?,
            positions: checkpoint.tensor(&name("position_embeddings"), &[1, tokens, width])?.squeeze(0)?,
            layers: (0..config.num_hidden_layers)
                .map(|index| Layer::load(&mut checkpoint, &format!("{root}encoder.layer.{index}"), &config))
                .collect::<Result<_>>()?,
            norm: layer_norm(&mut checkpoint, &format!("{root}layernorm"), width, config.layer_norm_eps)?,
            model: files.name().into(),
            name: format!("vit-{}", checkpoint.finish()?),
        })
    }

    /// Identifies the weights by their content.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The last hidden state without the class token: a row for each patch, in reading order. The whole
    /// image is squeezed into the model's square.
    pub fn patches(&self, image: &RgbImage) -> Result<Matrix> {
        let backend = &self.backend;
        backend.run(|| {
            let pixels = self.processor.pixels(image, backend.device())?;
            let patches = self.embedding.forward(&pixels, None)?.flatten_to(2)?;
            let mut x = (Tensor::cat(&[&self.class_token, &patches], 0)? + &self.positions)?;
            for layer in &self.layers {
                x = layer.forward(backend, &x)?;
            }
            matrix(&self.model, &self.norm.forward(backend, &x)?.narrow(0, 1, patches.dim(0)?)?)
        })
    }
}
