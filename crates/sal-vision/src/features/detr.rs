//! DETR's transformer and heads (Carion et al. 2020): a feature map to a class and a box for each query.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use candle_core::{Device, Tensor};
use sal_kernels::conv::{Activation, Conv};
use sal_kernels::norm::Norm;
use sal_kernels::{Backend, dropout};
use serde::{Deserialize, Serialize};

use super::checkpoint::Checkpoint;
use super::layers::{Attention, FeedForward, Linear, layer_norm, projection};
use super::resnet::STRIDE;
use crate::Result;

const EPSILON: f32 = 1e-5;
const TEMPERATURE: f64 = 10_000.0;

/// transformers' `DetrConfig`, with its names and defaults.
#[derive(Serialize, Deserialize)]
#[serde(default)]
struct Config {
    d_model: usize,
    num_queries: usize,
    encoder_layers: usize,
    encoder_ffn_dim: usize,
    encoder_attention_heads: usize,
    decoder_layers: usize,
    decoder_ffn_dim: usize,
    decoder_attention_heads: usize,
    activation_function: String,
    id2label: BTreeMap<usize, String>,
    // The rest have one supported value each, so they do not tell models apart.
    #[serde(skip_serializing)]
    position_embedding_type: String,
    #[serde(skip_serializing)]
    auxiliary_loss: bool,
    #[serde(skip_serializing)]
    dilation: Option<bool>,
    #[serde(skip_serializing)]
    backbone_config: Option<BackboneConfig>,
}

#[derive(Deserialize)]
struct BackboneConfig {
    output_stride: Option<usize>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            d_model: 256,
            num_queries: 100,
            encoder_layers: 6,
            encoder_ffn_dim: 2048,
            encoder_attention_heads: 8,
            decoder_layers: 6,
            decoder_ffn_dim: 2048,
            decoder_attention_heads: 8,
            activation_function: "relu".into(),
            id2label: BTreeMap::new(),
            position_embedding_type: "sine".into(),
            auxiliary_loss: false,
            dilation: None,
            backbone_config: None,
        }
    }
}

impl Config {
    fn unsupported(&self) -> Option<&'static str> {
        let stride = self.backbone_config.as_ref().and_then(|backbone| backbone.output_stride);
        let features = [
            (self.position_embedding_type != "sine", "a position_embedding_type other than sine"),
            (self.dilation == Some(true) || stride.is_some_and(|stride| stride != STRIDE), "dilation"),
            (self.auxiliary_loss, "auxiliary_loss"),
            (!self.d_model.is_multiple_of(4), "a d_model that is no multiple of 4"),
            (
                self.id2label.is_empty() || !self.id2label.keys().copied().eq(0..self.id2label.len()),
                "an id2label that leaves out classes",
            ),
        ];
        features.into_iter().find_map(|(present, feature)| present.then_some(feature))
    }
}

/// An encoder's or decoder's layer. Each step is followed by its norm.
struct Layer {
    own: (Attention, Norm),
    cross: Option<(Attention, Norm)>,
    feed_forward: (FeedForward, Norm),
}

impl Layer {
    fn stack(checkpoint: &mut Checkpoint, config: &Config, decoder: bool) -> Result<Vec<Self>> {
        let (stack, count, heads, inner) = match decoder {
            false => {
                ("encoder", config.encoder_layers, config.encoder_attention_heads, config.encoder_ffn_dim)
            }
            true => {
                ("decoder", config.decoder_layers, config.decoder_attention_heads, config.decoder_ffn_dim)
            }
        };
        let (width, function) = (config.d_model, checkpoint.function(&config.activation_function)?);
        let layer = |index| {
            let name = format!("model.{stack}.layers.{index}");
            let mut attention = |part: &str| -> Result<_> {
                let (name, parts) = (format!("{name}.{part}"), ["q_proj", "k_proj", "v_proj", "out_proj"]);
                let attention = Attention::load(checkpoint, &name, parts, width, heads)?;
                Ok((attention, layer_norm(checkpoint, &format!("{name}_layer_norm"), width, EPSILON)?))
            };
            Ok(Self {
                own: attention("self_attn")?,
                cross: decoder.then(|| attention("encoder_attn")).transpose()?,
                feed_forward: (
                    FeedForward::load(checkpoint, &name, ["fc1", "fc2"], [width, inner], function)?,
                    layer_norm(checkpoint, &format!("{name}.final_layer_norm"), width, EPSILON)?,
                ),
            })
        };
        (0..count).map(layer).collect()
    }

    /// `memory` is what a decoder's keys and values are made from.
    fn forward(
        &self,
        backend: &Backend,
        x: &Tensor,
        positions: &Tensor,
        memory: Option<[&Tensor; 2]>,
    ) -> Result<Tensor> {
        let place = |x| dropout::add(backend, x, positions, None);
        let ((attention, norm), placed) = (&self.own, place(x)?);
        let own = norm.forward(backend, &attention.forward(backend, [&placed, &placed, x], x)?)?;
        let x = match self.cross.as_ref().zip(memory) {
            Some(((attention, norm), [keys, values])) => {
                norm.forward(backend, &attention.forward(backend, [&place(&own)?, keys, values], &own)?)?
            }
            None => own.clone(),
        };
        let (feed_forward, norm) = &self.feed_forward;
        Ok(norm.forward(backend, &feed_forward.forward(backend, &x, &x)?)?)
    }
}

pub(super) struct Detr {
    input: Conv,
    encoder: Vec<Layer>,
    /// `[queries, width]`.
    query_positions: Tensor,
    decoder: Vec<Layer>,
    norm: Norm,
    classifier: Linear,
    box_head: [Linear; 3],
    /// The name of each class but the last, which is "no object".
    pub labels: Vec<String>,
}

impl Detr {
    /// For feature maps with this many channels.
    pub fn load(checkpoint: &mut Checkpoint, channels: usize) -> Result<Self> {
        let config: Config = checkpoint.config()?;
        if let Some(feature) = config.unsupported() {
            return Err(checkpoint.error(format!("has {feature}, which is not supported")));
        }
        let (width, classes) = (config.d_model, config.id2label.len() + 1);
        let [first, second, last] = [(0, width), (1, width), (2, 4)].map(|(index, outputs)| {
            Linear::load(checkpoint, &format!("bbox_predictor.layers.{index}"), [outputs, width], index < 2)
        });
        Ok(Self {
            input: projection(
                checkpoint,
                "model.input_projection",
                &[width, channels, 1, 1],
                Activation::None,
            )?,
            encoder: Layer::stack(checkpoint, &config, false)?,
            query_positions: checkpoint
                .tensor("model.query_position_embeddings.weight", &[config.num_queries, width])?,
            decoder: Layer::stack(checkpoint, &config, true)?,
            norm: layer_norm(checkpoint, "model.decoder.layernorm", width, EPSILON)?,
            classifier: Linear::load(checkpoint, "class_labels_classifier", [classes, width], false)?,
            box_head: [first?, second?, last?],
            labels: config.id2label.into_values().collect(),
        })
    }

    /// Each query's logits, and its box as centre x, centre y, width and height in fractions.
    ///
    /// # Shapes
    /// - map: `[1, rows, columns, channels]`
    /// - returns: `[queries, labels + 1]` and `[queries, 4]`
    pub fn forward(&self, backend: &Backend, map: &Tensor) -> Result<(Tensor, Tensor)> {
        let cells = self.input.forward(map, None)?;
        let (_, rows, columns, width) = cells.dims4()?;
        let positions = positions(rows, columns, width, backend.device())?;
        let mut memory = cells.reshape((rows * columns, width))?;
        for layer in &self.encoder {
            memory = layer.forward(backend, &memory, &positions, None)?;
        }
        let keys = dropout::add(backend, &memory, &positions, None)?;
        let mut x = self.query_positions.zeros_like()?;
        for layer in &self.decoder {
            x = layer.forward(backend, &x, &self.query_positions, Some([&keys, &memory]))?;
        }
        let x = self.norm.forward(backend, &x)?;
        let boxes = self.box_head.iter().try_fold(x.clone(), |x, layer| layer.forward(&x, None))?;
        let sigmoid = (boxes.neg()?.exp()? + 1.0)?.recip()?;
        Ok((self.classifier.forward(&x, None)?, sigmoid))
    }
}

/// Sines and cosines of each cell's row, and then of its column: `[rows * columns, width]`.
fn positions(rows: usize, columns: usize, width: usize, device: &Device) -> candle_core::Result<Tensor> {
    let pairs = width / 4;
    let along = |length: usize| -> Vec<Vec<f32>> {
        let waves = |place: usize| {
            let turn = (place + 1) as f64 / (length as f64 + 1e-6) * TAU;
            let angles = (0..pairs).map(|pair| turn / TEMPERATURE.powf(pair as f64 / pairs as f64));
            angles.flat_map(|angle| [angle.sin() as f32, angle.cos() as f32]).collect()
        };
        (0..length).map(waves).collect()
    };
    let (of_rows, of_columns) = (along(rows), along(columns));
    let halves = of_rows.iter().flat_map(|row| of_columns.iter().flat_map(move |column| [&row[..], column]));
    Tensor::from_vec(halves.collect::<Vec<_>>().concat(), (rows * columns, width), device)
}
