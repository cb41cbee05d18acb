#![doc = include_str!("../README.md")]

mod accuracy;
mod anls;
mod benchmark;
mod caption;
mod contractions;
mod error;
mod normalize;

pub use accuracy::{soft_scores, stvqa_accuracy, textvqa_accuracy};
pub use anls::anls;
pub use benchmark::{Benchmark, MAX_ANSWER_CHARS, Scores};
pub use caption::{
    CaptionScores, MAX_TEXT_BYTES, NormalizedRouge2, Rouge, bleu4, caption_length, mean_rouge,
    random_baseline, rouge, score_captions,
};
pub use error::{MetricsError, Result};
pub use normalize::normalize_answer;
