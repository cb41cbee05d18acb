//! T5's network, with transformers' names for the weights.

use sal_kernels::activation::Activation;
use sal_kernels::{Init, Plan};
use sal_seq2seq::layers::{Core, Linear, Norm, RelativeBias, Stack, SubLayer};
use sal_seq2seq::{Architecture, DropoutRates, Error, Result, SpecialTokens};

use crate::{T5Config, buckets};

pub(crate) const EMBEDDING: &str = "shared.weight";
pub(crate) const HEAD: &str = "lm_head.weight";

impl T5Config {
    /// The network that this config describes.
    pub fn architecture(&self) -> Result<Architecture> {
        self.architecture_of("t5")
    }

    pub(crate) fn architecture_of(&self, model: &str) -> Result<Architecture> {
        let refuse = |problem| Error::Config { model: model.into(), problem };
        let mut builder =
            Builder { config: self, activation: self.check().map_err(refuse)?, plan: Plan::default() };
        let table = [self.vocab_size, self.d_model];
        let embedding = builder.plan.add(EMBEDDING, &table, Init::Normal(1.0));
        let (encoder, decoder) = (builder.stack(true)?, builder.stack(false)?);
        let head = match self.tie_word_embeddings {
            true => embedding.clone(),
            false => builder.plan.add(HEAD, &table, spread(self.d_model)),
        };
        Ok(Architecture {
            plan: builder.plan,
            embedding,
            encoder,
            decoder,
            head,
            logits_bias: None,
            generation: None,
            tokens: SpecialTokens {
                start: self.decoder_start_token_id,
                end: self.eos_token_id,
                frozen: None,
            },
            dropout: DropoutRates::all(self.dropout_rate),
            config: serde_json::to_value(self).map_err(|error| refuse(error.to_string()))?,
        })
    }
}

/// Weights that keep unit variance over this many inputs.
fn spread(inputs: usize) -> Init {
    Init::Normal((inputs as f32).powf(-0.5))
}

struct Builder<'a> {
    config: &'a T5Config,
    activation: Activation,
    plan: Plan,
}

impl Builder<'_> {
    fn stack(&mut self, encoder: bool) -> Result<Stack> {
        let config = self.config;
        let (name, layers) =
            if encoder { ("encoder", config.num_layers) } else { ("decoder", config.decoder_layers()) };
        let count = config.relative_attention_num_buckets;
        let table = format!("{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight");
        let relative_bias = RelativeBias {
            table: self.plan.add(table, &[count, config.num_heads], spread(config.d_model)),
            buckets: buckets::relative(count, config.relative_attention_max_distance, encoder)?,
        };
        let mut sublayers = Vec::new();
        for layer in 0..layers {
            let prefix = |index: usize| format!("{name}.block.{layer}.layer.{index}");
            sublayers.push(self.attention(&prefix(0), false));
            if !encoder {
                sublayers.push(self.attention(&prefix(1), true));
            }
            sublayers.push(self.feed_forward(&prefix(if encoder { 1 } else { 2 })));
        }
        let scaled = !encoder && config.scale_decoder_outputs.unwrap_or(config.tie_word_embeddings);
        Ok(Stack {
            output_scale: if scaled { (config.d_model as f32).sqrt().recip() } else { 1.0 },
            input_scale: 1.0,
            positions: None,
            max_positions: None,
            input_norm: None,
            blocks: None,
            heads: config.num_heads,
            attention_scale: 1.0,
            relative_bias: Some(relative_bias),
            sublayers,
            final_norm: Some(self.norm(&format!("{name}.final_layer_norm"))),
        })
    }

    fn norm(&mut self, name: &str) -> Norm {
        let weight = self.plan.add(format!("{name}.weight"), &[self.config.d_model], Init::Constant(1.0));
        Norm { weight, bias: None, epsilon: self.config.layer_norm_epsilon }
    }

    /// One layer made of the `parts` under `prefix`, each `[outputs, inputs]`.
    fn linear(&mut self, prefix: &str, parts: &[&str], outputs: usize, inputs: usize) -> Linear {
        // T5 has no 1 / sqrt(d) in attention; the queries' weights start smaller instead.
        let init = |part: &str| spread(if part == "q" { inputs * self.config.d_kv } else { inputs });
        let parts = parts.iter().map(|part| (format!("{prefix}.{part}.weight"), init(part)));
        Linear::new(self.plan.stack(parts, &[outputs, inputs]))
    }

    fn attention(&mut self, prefix: &str, cross: bool) -> SubLayer {
        let (width, inner) = (self.config.d_model, self.config.num_heads * self.config.d_kv);
        let name = format!("{prefix}.{}", if cross { "EncDecAttention" } else { "SelfAttention" });
        SubLayer {
            norm_last: false,
            norm: self.norm(&format!("{prefix}.layer_norm")),
            input: self.linear(&name, if cross { &["q"] } else { &["q", "k", "v"] }, inner, width),
            core: if cross {
                Core::CrossAttention(self.linear(&name, &["k", "v"], inner, width))
            } else {
                Core::SelfAttention
            },
            output: self.linear(&name, &["o"], width, inner),
        }
    }

    fn feed_forward(&mut self, prefix: &str) -> SubLayer {
        let (width, inner, name) =
            (self.config.d_model, self.config.d_ff, format!("{prefix}.DenseReluDense"));
        SubLayer {
            norm_last: false,
            norm: self.norm(&format!("{prefix}.layer_norm")),
            input: self.linear(
                &name,
                if self.activation.gated { &["wi_0", "wi_1"] } else { &["wi"] },
                inner,
                width,
            ),
            core: Core::FeedForward(self.activation),
            output: self.linear(&name, &["wo"], width, inner),
        }
    }
}
