//! Settings: how words are separated, and how many tokens each segment may have.

use serde::{Deserialize, Serialize};

use crate::{Result, TssError};

/// The most tokens in one segment.
pub const MAX_SEGMENT_TOKENS: usize = 65_536;

/// The largest [`TssConfig::index_gap`]. With [`MAX_SEGMENT_TOKENS`], it keeps every position within `i32`.
pub const MAX_INDEX_GAP: usize = 1024;

/// How the model is told where one OCR word or object label ends (SaL, Table 6).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Separation {
    /// A separator token follows the prefix and each word.
    #[default]
    Tss,
    /// Words run together as if they were a sentence: the paper's baseline.
    None,
    /// Each word's last piece is [tagged](crate::Sequence::tagged), for the model to add the separator's
    /// embedding to it. Every piece still points at its word, where the paper's Tag variant gives the visual
    /// feature to the last piece.
    Tag,
    /// The position skips [`TssConfig::index_gap`] places between two words of a segment.
    Index,
}

/// What goes into a sequence. The defaults are the paper's, for T5's vocabulary.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TssConfig {
    /// How OCR words and object labels are kept apart. Default `tss`.
    pub separation: Separation,
    /// The question's budget, with its prefix and end token. Default 45.
    pub question_tokens: usize,
    /// The OCR segment's budget, with its prefix and separators. Default 350.
    pub ocr_tokens: usize,
    /// The object segment's budget, with its prefix and separators. Default 250.
    pub object_tokens: usize,
    /// Positions skipped between words in `index` mode, from 1 to [`MAX_INDEX_GAP`]. The paper gives no
    /// value. Default 4.
    pub index_gap: usize,
    /// Whether there is an OCR segment. Default true.
    pub ocr: bool,
    /// Whether there is an object segment. Default true.
    pub objects: bool,
    /// Whether the question, words and labels are lower-cased. TextVQA's answers are lower-case and the model
    /// answers by copying pieces, so the default is true.
    pub lowercase: bool,
    /// The name of the separator, needed in `tss` and `tag` modes. Default `<extra_id_0>`.
    pub separator_token: String,
    /// The name of the token that ends the question. Default `</s>`.
    pub end_token: String,
    /// The text before the question. Default `question:`.
    pub question_prefix: String,
    /// The text before the OCR words. Default `context:`.
    pub ocr_prefix: String,
    /// The text before the object labels. Default `objects:`.
    pub object_prefix: String,
}

impl Default for TssConfig {
    fn default() -> Self {
        Self {
            separation: Separation::Tss,
            question_tokens: 45,
            ocr_tokens: 350,
            object_tokens: 250,
            index_gap: 4,
            ocr: true,
            objects: true,
            lowercase: true,
            separator_token: "<extra_id_0>".into(),
            end_token: "</s>".into(),
            question_prefix: "question:".into(),
            ocr_prefix: "context:".into(),
            object_prefix: "objects:".into(),
        }
    }
}

/// Refuses a `value` outside `min..=max`.
pub(crate) fn check_range(setting: &'static str, value: usize, min: usize, max: usize) -> Result<()> {
    if (min..=max).contains(&value) { Ok(()) } else { Err(TssError::Setting { setting, value, min, max }) }
}
