//! What can go wrong.

use candle_core::DType;

use crate::MAX_CANDIDATES;

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, BrioError>;

/// A setting or an input that BRIO cannot use. Indices count from 0.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum BrioError {
    #[error("BRIO setting `{name}` is {value}, but must be finite and {limit}")]
    Setting { name: &'static str, value: f64, limit: &'static str },
    #[error("BRIO settings `ranking_weight` and `cross_entropy_weight` are both 0, which leaves no loss")]
    NoWeight,
    #[error(
        "the {what} are {dtype:?} {shape:?}, but must be floats of shape [{wanted}], one for each {each}"
    )]
    Shape { what: &'static str, dtype: DType, shape: Vec<usize>, wanted: usize, each: &'static str },
    #[error("candidate {0} has no tokens; its end-of-sequence token counts as one")]
    EmptyCandidate(usize),
    #[error("the quality of candidate {0} is NaN")]
    Quality(usize),
    #[error("an example has {0} candidates, but the limit is {MAX_CANDIDATES}")]
    TooManyCandidates(usize),
    #[error("an example has {qualities} qualities but {candidates} candidates")]
    CandidateCount { qualities: usize, candidates: usize },
    #[error("the batch has no examples")]
    NoExamples,
    #[error(transparent)]
    Candle(#[from] candle_core::Error),
}
