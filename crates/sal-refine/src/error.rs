//! The crate's one error type.

use std::path::PathBuf;

use sal_data::{DataError, Id};

/// A result whose error is a [`RefineError`].
pub type Result<T> = std::result::Result<T, RefineError>;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why refinement failed. A cause from another library is in `source`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum RefineError {
    #[error(transparent)]
    Data(#[from] DataError),
    #[error("refinement setting `{name}` {problem}")]
    Setting { name: &'static str, problem: &'static str },

    /// A model's file asks for something that cannot be run.
    #[error("{path}: {problem}")]
    Unsupported { path: PathBuf, problem: String },
    #[error("model {model:?} has no chat template; choose a chat or instruct model")]
    NoTemplate { model: String },
    #[error("{path}: cannot render the chat template")]
    Template { path: PathBuf, source: Cause },
    #[error("model {model:?}: cannot {action}")]
    Model { model: String, action: String, source: Cause },
    #[error(
        "model {model:?} has {limit} positions, but prompt and reply may need {needed}; lower \
         `paragraph_tokens`, `mention_tokens` or `max_new_tokens`"
    )]
    TooLong { model: String, limit: usize, needed: usize },

    #[error("{path}: cannot refine record {id}")]
    Record { path: PathBuf, id: Id, source: Box<RefineError> },
    #[error("{path}: record {id} occurs more than once in {place}")]
    RepeatedId { path: PathBuf, id: Id, place: &'static str },
    #[error("{path}: line {line} is not a refinement result")]
    Line { path: PathBuf, line: usize, source: serde_json::Error },
    #[error(
        "{path}: record {id} was refined with another model or other settings; use those, or another file"
    )]
    OtherSettings { path: PathBuf, id: Id },
    #[error("{path}: record {id} was refined from other mentions or paragraphs; refine into another file")]
    OtherInput { path: PathBuf, id: Id },
    #[error("{path} was made from other inputs: record {id} is not among these; refine into another file")]
    OtherRecords { path: PathBuf, id: Id },
    #[error("{path} has no result for record {id}; it is unfinished, or was made from other inputs")]
    NoResult { path: PathBuf, id: Id },
    #[error("{path} is being written by another run")]
    Busy { path: PathBuf },
}
