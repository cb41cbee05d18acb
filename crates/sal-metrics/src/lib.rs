//! TextVQA accuracy, ST-VQA accuracy and ANLS, equal to the official scorers'.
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

mod accuracy;
mod anls;
mod benchmark;
mod contractions;
mod normalize;

pub use accuracy::{soft_scores, stvqa_accuracy, textvqa_accuracy};
pub use anls::anls;
pub use benchmark::{Benchmark, MAX_ANSWER_CHARS, MetricsError, Result, Scores};
pub use normalize::normalize_answer;
