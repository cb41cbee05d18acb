//! What the two refiners share: their interface and their settings.

use candle_core::Device;
use sal_data::ModelFiles;
use serde::{Deserialize, Serialize};

use crate::{ChatRefiner, ExtractiveRefiner, Result};

/// The instruction in section 3.3 of the paper.
pub const PAPER_PROMPT: &str = "The content I provide includes two sections, namely ‘paragraph’ and \
    ‘mention’. ‘Paragraph’ and ‘mention’ are data related to figures or tables in a paper. According to the \
    most mentioned figure in the ‘mention’ section, provide detailed information about this figure from the \
    ‘paragraph’ section!";

/// Turns a figure's paragraphs into one shorter text about that figure.
pub trait Refiner {
    /// The refined text. With no mentions it is the paragraphs, joined by spaces; with no paragraphs, empty.
    ///
    /// `mentions` are the sentences that refer to the figure, from all its paragraphs.
    fn refine(&self, mentions: &[String], paragraphs: &[String]) -> Result<String>;

    /// A short text that changes with anything, other than the input, that decides the result.
    fn fingerprint(&self) -> String;
}

/// Which refiner to use, and how.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RefineSettings {
    /// A Llama chat model's hub id or folder. By default there is none, and refinement is extractive.
    pub model: Option<String>,
    /// The sentences kept on each side of one that names the figure: 1. A chat refiner uses this on
    /// paragraphs that exceed their budget.
    pub neighbours: usize,
    /// The instruction to the chat model: [`PAPER_PROMPT`].
    pub prompt: String,
    /// The most tokens of paragraph that the chat model sees: 1,024.
    pub paragraph_tokens: usize,
    /// The most tokens of mentions that the chat model sees: 256.
    pub mention_tokens: usize,
    /// The most tokens in its reply: 128.
    pub max_new_tokens: usize,
}

impl Default for RefineSettings {
    fn default() -> Self {
        Self {
            model: None,
            neighbours: 1,
            prompt: PAPER_PROMPT.to_owned(),
            paragraph_tokens: 1024,
            mention_tokens: 256,
            max_new_tokens: 128,
        }
    }
}

impl RefineSettings {
    /// A [`ChatRefiner`] on `device` if there is a `model`, and otherwise an [`ExtractiveRefiner`].
    pub fn open(&self, device: &Device) -> Result<Box<dyn Refiner>> {
        Ok(match &self.model {
            Some(model) => Box::new(ChatRefiner::load(&ModelFiles::open(model)?, self, device)?),
            None => Box::new(ExtractiveRefiner { neighbours: self.neighbours }),
        })
    }
}

/// The texts that are not blank, trimmed and joined by spaces.
pub(crate) fn join(texts: &[impl AsRef<str>]) -> String {
    let texts = texts.iter().map(|text| text.as_ref().trim()).filter(|text| !text.is_empty());
    texts.collect::<Vec<_>>().join(" ")
}
