//! The crate's one error type.

use std::path::PathBuf;

use sal_data::Id;
use sal_metrics::MetricsError;

use crate::MAX_EXAMPLES;

/// A result whose error is a [`ReportError`].
pub type Result<T> = std::result::Result<T, ReportError>;

/// Any error from the code that looks up a [`Scene`](crate::Scene).
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why there is no page.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum ReportError {
    #[error("there is nothing to report: no steps, bias or predictions")]
    Empty,
    #[error("{0} examples are more than the limit of {MAX_EXAMPLES}")]
    TooManyExamples(usize),
    #[error("{run}: the {what} at step {step} is not a finite number")]
    NotFinite { run: PathBuf, what: &'static str, step: u64 },
    #[error("{run}: the SCP bias {problem}")]
    Bias { run: PathBuf, problem: &'static str },
    /// Leaving one answer out of one leaves none, so every prediction would score zero.
    #[error(
        "{annotations}: question {id} has one answer, and TextVQA's accuracy needs several; \
         choose the benchmark stvqa"
    )]
    LoneAnswer { annotations: PathBuf, id: Id },
    /// `record` is empty, or such as "question 7 of ".
    #[error("cannot score {record}{file} against {annotations}")]
    Score { record: String, file: PathBuf, annotations: PathBuf, source: MetricsError },
    #[error("cannot show example {id}")]
    Example { id: Id, source: Cause },
    #[error("cannot encode a picture")]
    Picture(#[from] image::ImageError),
    #[error("cannot fill in the page")]
    Template(#[from] minijinja::Error),
}
