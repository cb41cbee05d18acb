//! Scores for answers (TextVQA accuracy, ST-VQA accuracy, ANLS) and for captions (ROUGE, normalised ROUGE,
//! BLEU-4), equal to the official scorers'.
//!
//! ```
//! use sal_metrics::{Benchmark, anls, normalize_answer};
//!
//! assert_eq!(normalize_answer("The Two Towers!"), "2 towers");
//! assert_eq!(anls("air france", &["AirFrance"]), 0.9);
//!
//! let answers = vec!["Stop".to_owned()];
//! let scores = Benchmark::StVqa.score([("stop.", &answers[..]), ("yield", &answers[..])])?;
//! assert_eq!((scores.count, scores.accuracy, scores.anls), (2, 50.0, 0.4));
//! # Ok::<(), sal_metrics::MetricsError>(())
//! ```
//!
//! ```
//! use sal_metrics::{NormalizedRouge2, rouge, score_captions};
//!
//! assert_eq!(rouge("Losses per epoch", "loss per step").rouge2, 0.5);
//!
//! let scores = score_captions([("Figure 1: loss", "Figure 1: loss per step")])?;
//! assert_eq!((scores.rouge1, scores.mean_length), (0.75, 4.0));
//!
//! let captions = ["a bar chart", "loss per step", "training loss per step"];
//! assert_eq!(NormalizedRouge2::default().consensus(&captions), Some(1));
//! # Ok::<(), sal_metrics::MetricsError>(())
//! ```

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
