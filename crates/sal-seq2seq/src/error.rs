//! Errors from loading, saving and running a model on text.

use std::path::PathBuf;

/// A result whose error is an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong with a model or its input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error(transparent)]
    Data(#[from] sal_data::DataError),
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
    #[error("model {model:?}: config.json {problem}")]
    Config { model: String, problem: String },
    #[error("model {model:?}: cannot load the weights")]
    Weights { model: String, source: candle_core::Error },
    #[error("search: {0}")]
    Search(&'static str),
    #[error("the model's generation config cannot be used: {0}")]
    Generation(String),
    #[error("{path} has format version {found}, and this release reads up to {known}; upgrade sal")]
    Format { path: PathBuf, found: u32, known: u32 },
    #[error("{0} is not empty; choose a new folder, so that nothing is overwritten")]
    FolderInUse(PathBuf),
    #[error("cannot create the folder {path}")]
    Folder { path: PathBuf, source: std::io::Error },
    #[error("line {line} has {tokens} tokens, and the limit is {limit}")]
    LineTooLong { line: usize, tokens: usize, limit: usize },
}
