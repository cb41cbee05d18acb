//! The networks, with transformers' names for the weights.

use sal_kernels::activation::{Activation, Function};
use sal_kernels::{Init, Plan, Slot};
use sal_seq2seq::layers::{Blocks, Core, Linear, Norm, Positions, Sinusoids, Stack, SubLayer};
use sal_seq2seq::{Architecture, DropoutRates, Error, Result, SpecialTokens};

use crate::{Family, PegasusConfig};

pub(crate) const EMBEDDING: &str = "model.shared.weight";
pub(crate) const HEAD: &str = "lm_head.weight";
const LOGITS_BIAS: &str = "final_logits_bias";

/// The rows that BART's tables of positions leave unused.
const BART_OFFSET: usize = 2;

impl PegasusConfig {
    /// The network that this config describes.
    pub fn architecture(&self) -> Result<Architecture> {
        self.architecture_of("pegasus", &|_| false)
    }

    /// `stored` says whether the checkpoint has a weight that it may leave out.
    pub(crate) fn architecture_of(&self, model: &str, stored: &dyn Fn(&str) -> bool) -> Result<Architecture> {
        let refuse = |problem| Error::Config { model: model.into(), problem };
        let mut builder =
            Builder { config: self, function: self.check().map_err(refuse)?, plan: Plan::default(), stored };
        let embedding = builder.table(EMBEDDING, self.vocab_size);
        let (encoder, decoder) = (builder.stack(true), builder.stack(false));
        let head =
            if self.tie_word_embeddings { embedding.clone() } else { builder.table(HEAD, self.vocab_size) };
        Ok(Architecture {
            logits_bias: stored(LOGITS_BIAS)
                .then(|| builder.plan.add(LOGITS_BIAS, &[1, self.vocab_size], Init::Constant(0.0))),
            plan: builder.plan,
            embedding,
            encoder,
            decoder,
            head,
            tokens: SpecialTokens {
                start: self.decoder_start_token_id,
                end: self.eos_token_id,
                frozen: Some(self.pad_token_id),
            },
            dropout: DropoutRates {
                residual: self.dropout,
                attention: self.attention_dropout,
                activation: self.activation_dropout,
                output: 0.0,
            },
            config: serde_json::to_value(self).map_err(|error| refuse(error.to_string()))?,
            generation: None,
        })
    }
}

struct Builder<'a> {
    config: &'a PegasusConfig,
    function: Function,
    plan: Plan,
    stored: &'a dyn Fn(&str) -> bool,
}

impl Builder<'_> {
    fn stack(&mut self, encoder: bool) -> Stack {
        let (config, family, width) = (self.config, self.config.model_type, self.config.d_model);
        let (name, layers, heads, inner) = match encoder {
            true => (
                "model.encoder",
                config.encoder_layers,
                config.encoder_attention_heads,
                config.encoder_ffn_dim,
            ),
            false => (
                "model.decoder",
                config.decoder_layers,
                config.decoder_attention_heads,
                config.decoder_ffn_dim,
            ),
        };
        let table = format!("{name}.embed_positions.weight");
        let positions = match family {
            Family::PegasusX => Positions::Sinusoids(Sinusoids::new(width, width / 2 - 1)),
            Family::Pegasus if (self.stored)(&table) => {
                Positions::Stored(self.table(&table, config.max_position_embeddings))
            }
            Family::Pegasus => Positions::Sinusoids(Sinusoids::new(width, width / 2)),
            Family::Bart => Positions::Learned {
                table: self.table(&table, BART_OFFSET + config.max_position_embeddings),
                offset: BART_OFFSET as u32,
            },
        };
        let blocks = (encoder && family == Family::PegasusX).then(|| Blocks {
            globals: self.table(&format!("{name}.embed_global.weight"), config.num_global_tokens),
            size: config.block_size,
        });

        let mut sublayers = Vec::new();
        for layer in 0..layers {
            let prefix = format!("{name}.layers.{layer}");
            let core = match blocks {
                Some(_) => Core::BlockAttention {
                    global_norm: self.norm(&format!("{prefix}.global_self_attn_layer_norm")),
                    shifted: layer % 2 == 1 && config.stagger_local_blocks,
                },
                None => Core::SelfAttention,
            };
            sublayers.push(self.attention(
                &format!("{prefix}.self_attn"),
                &["q_proj", "k_proj", "v_proj"],
                core,
            ));
            if !encoder {
                let cross = format!("{prefix}.encoder_attn");
                let core = Core::CrossAttention(self.projection(&cross, &["k_proj", "v_proj"]));
                sublayers.push(self.attention(&cross, &["q_proj"], core));
            }
            sublayers.push(SubLayer {
                norm: self.norm(&format!("{prefix}.final_layer_norm")),
                norm_last: family == Family::Bart,
                input: self.linear(&prefix, &["fc1"], [inner, width], true),
                core: Core::FeedForward(Activation { function: self.function, gated: false }),
                output: self.linear(&prefix, &["fc2"], [width, inner], true),
            });
        }
        Stack {
            input_scale: if config.scale_embedding { (width as f32).sqrt() } else { 1.0 },
            positions: Some(positions),
            max_positions: Some(config.max_position_embeddings),
            input_norm: (family == Family::Bart).then(|| self.norm(&format!("{name}.layernorm_embedding"))),
            blocks,
            heads,
            attention_scale: ((width / heads) as f32).sqrt().recip(),
            relative_bias: None,
            sublayers,
            final_norm: (family != Family::Bart).then(|| self.norm(&format!("{name}.layer_norm"))),
            output_scale: 1.0,
        }
    }

    fn table(&mut self, name: &str, rows: usize) -> Slot {
        self.plan.add(name, &[rows, self.config.d_model], Init::Normal(self.config.init_std))
    }

    fn norm(&mut self, name: &str) -> Norm {
        let mut vector = |part, value| {
            self.plan.add(format!("{name}.{part}"), &[self.config.d_model], Init::Constant(value))
        };
        Norm { weight: vector("weight", 1.0), bias: Some(vector("bias", 0.0)), epsilon: 1e-5 }
    }

    /// One layer made of the `parts` under `prefix`, each of this shape.
    fn linear(&mut self, prefix: &str, parts: &[&str], shape: [usize; 2], biased: bool) -> Linear {
        let mut stack = |kind: &str, init, shape: &[usize]| {
            self.plan.stack(parts.iter().map(|part| (format!("{prefix}.{part}.{kind}"), init)), shape)
        };
        Linear {
            weight: stack("weight", Init::Normal(self.config.init_std), &shape),
            bias: biased.then(|| stack("bias", Init::Constant(0.0), &shape[..1])),
        }
    }

    fn projection(&mut self, attention: &str, parts: &[&str]) -> Linear {
        self.linear(attention, parts, [self.config.d_model; 2], self.config.model_type != Family::PegasusX)
    }

    fn attention(&mut self, name: &str, inputs: &[&str], core: Core) -> SubLayer {
        SubLayer {
            norm: self.norm(&format!("{name}_layer_norm")),
            norm_last: self.config.model_type == Family::Bart,
            input: self.projection(name, inputs),
            core,
            output: self.projection(name, &["out_proj"]),
        }
    }
}
