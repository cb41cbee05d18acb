//! The crate's one error type.

use sal_data::Id;

/// A result whose error is a [`CaptionError`].
pub type Result<T> = std::result::Result<T, CaptionError>;

/// What went wrong in training or running a captioner.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum CaptionError {
    #[error("setting {setting} must be {rule}")]
    Setting { setting: &'static str, rule: &'static str },
    #[error("the {what} take up to {tokens} tokens, and this model has {limit} positions; lower {settings}")]
    Budget { what: &'static str, tokens: usize, limit: usize, settings: &'static str },
    #[error("image {id} {problem}")]
    Figure { id: Id, problem: &'static str },
    #[error("there are no {0} figures")]
    NoFigures(&'static str),
    #[error(transparent)]
    Data(#[from] sal_data::DataError),
    #[error(transparent)]
    Model(#[from] sal_seq2seq::Error),
    #[error(transparent)]
    Refine(#[from] sal_refine::RefineError),
    #[error(transparent)]
    Brio(#[from] sal_brio::BrioError),
    #[error(transparent)]
    Metrics(#[from] sal_metrics::MetricsError),
    #[error(transparent)]
    Train(#[from] sal_train::TrainError),
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}
