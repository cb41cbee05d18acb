//! Refinement by a chat model.

mod config;
mod llama;
mod template;
mod weights;

use std::fmt;

use candle_core::Device;
use sal_data::{ModelFiles, Tokenizer};

use self::config::ModelConfig;
use self::llama::Generator;
use self::template::Frame;
use crate::hash::Hasher;
use crate::refiner::join;
use crate::{ExtractiveRefiner, RefineError, RefineSettings, Refiner, Result, most_named};

/// Room for the question about the figure, and for tokens that change where the parts meet.
const SPARE_TOKENS: usize = 64;

/// Asks a Llama chat model what the paragraphs say about the figure that the mentions name most.
///
/// The paragraphs stay as they are if there are no mentions, or if the reply is blank. Decoding is greedy,
/// whatever the model's generation config says.
pub struct ChatRefiner {
    name: String,
    settings: RefineSettings,
    tokenizer: Tokenizer,
    frame: Frame,
    generator: Generator,
    positions: usize,
    fingerprint: String,
}

impl ChatRefiner {
    /// Loads `model` onto `device`: in bf16 on a GPU, and in f32 on a CPU. `settings.model` is not read.
    ///
    /// # Errors
    /// A limit is zero; the model is no Llama or has no chat template; the budgets do not fit in its
    /// positions; or a file is damaged. The weights are fetched last.
    pub fn load(model: &ModelFiles, settings: &RefineSettings, device: &Device) -> Result<Self> {
        let &RefineSettings { neighbours, paragraph_tokens, mention_tokens, max_new_tokens, .. } = settings;
        for (name, value) in [("paragraph_tokens", paragraph_tokens), ("max_new_tokens", max_new_tokens)] {
            if value == 0 {
                return Err(RefineError::Setting { name, problem: "must be at least 1" });
            }
        }
        let name = model.name().to_owned();
        let ModelConfig { llama, mut end_tokens } = ModelConfig::read(model)?;
        let (frame, tokenizer) = (Frame::read(model)?, Tokenizer::load(model)?);
        end_tokens.extend(frame.end_token.as_deref().and_then(|token| tokenizer.token_id(token)));

        let fixed =
            tokenizer.encode_framed(&frame.before, &message(&settings.prompt, "", ""), &frame.after)?;
        let budgets = [paragraph_tokens, mention_tokens, max_new_tokens];
        let needed = budgets.into_iter().fold(fixed.len() + SPARE_TOKENS, usize::saturating_add);
        let positions = llama.max_position_embeddings;
        if needed > positions {
            return Err(RefineError::TooLong { model: name, limit: positions, needed });
        }

        let mut hasher = Hasher::default();
        hasher.part("chat").part(&settings.prompt).part(&frame.before).part(&frame.after);
        let ids = fixed.iter().chain(&end_tokens).map(|&id| id as usize);
        for number in budgets.into_iter().chain([neighbours]).chain(ids) {
            hasher.number(number as u64);
        }
        let files = model.weights()?;
        for path in files.iter().chain([&model.file(config::CONFIG_FILE)?]) {
            weights::sample(path, &mut hasher)?;
        }
        let generator = Generator::load(model, &files, llama, end_tokens, device)?;
        let (settings, fingerprint) = (settings.clone(), hasher.finish());
        Ok(Self { name, settings, tokenizer, frame, generator, positions, fingerprint })
    }

    /// The user's turn for a record: the prompt, the paragraphs and mentions within their budgets, and a
    /// question about the figure if the mentions name one.
    ///
    /// Paragraphs over the budget are first reduced as by [`ExtractiveRefiner`], so that the cut does not
    /// fall before the figure is named.
    pub fn message(&self, mentions: &[String], paragraphs: &[String]) -> Result<String> {
        let &RefineSettings { neighbours, paragraph_tokens, mention_tokens, .. } = &self.settings;
        let label = most_named(mentions);
        let (mentions, mut paragraph) = (join(mentions), join(paragraphs));
        if self.tokenizer.truncate(&paragraph, paragraph_tokens)?.len() < paragraph.len() {
            paragraph = ExtractiveRefiner { neighbours }.extract(label.as_ref(), paragraphs);
        }
        let paragraph = self.tokenizer.truncate(&paragraph, paragraph_tokens)?;
        let text =
            message(&self.settings.prompt, paragraph, self.tokenizer.truncate(&mentions, mention_tokens)?);
        // Told the label rather than asked about it, a small model only repeats it.
        Ok(match label {
            Some(label) => format!("{text}\n\nWhat does the paragraph say about {label}?"),
            None => text,
        })
    }

    /// The ids of a conversation of one user `message`, trimmed, up to where the assistant speaks.
    ///
    /// They equal those of transformers' `apply_chat_template`, except that `message` cannot spell a control
    /// token.
    pub fn prompt_ids(&self, message: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode_framed(&self.frame.before, message.trim(), &self.frame.after)?)
    }

    /// The model's reply to a user `message`, trimmed.
    ///
    /// # Errors
    /// The prompt and `max_new_tokens` exceed the model's positions.
    pub fn reply(&self, message: &str) -> Result<String> {
        let (prompt, limit) = (self.prompt_ids(message)?, self.settings.max_new_tokens);
        let needed = prompt.len() + limit;
        if needed > self.positions {
            return Err(RefineError::TooLong { model: self.name.clone(), limit: self.positions, needed });
        }
        let ids = self.generator.greedy(&prompt, limit).map_err(|source| RefineError::Model {
            model: self.name.clone(),
            action: "generate a reply".to_owned(),
            source,
        })?;
        Ok(self.tokenizer.decode(&ids)?.trim().to_owned())
    }
}

fn message(prompt: &str, paragraph: &str, mentions: &str) -> String {
    format!("{prompt}\n\nparagraph: {paragraph}\n\nmention: {mentions}")
}

impl Refiner for ChatRefiner {
    fn refine(&self, mentions: &[String], paragraphs: &[String]) -> Result<String> {
        let is_blank = |texts: &[String]| texts.iter().all(|text| text.trim().is_empty());
        if is_blank(mentions) || is_blank(paragraphs) {
            return Ok(join(paragraphs));
        }
        let reply = self.reply(&self.message(mentions, paragraphs)?)?;
        Ok(if reply.is_empty() { join(paragraphs) } else { reply })
    }

    fn fingerprint(&self) -> String {
        self.fingerprint.clone()
    }
}

impl fmt::Debug for ChatRefiner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ChatRefiner");
        fields.field("model", &self.name).field("settings", &self.settings).finish_non_exhaustive()
    }
}
