//! The crate's one error type.

use sal_data::Id;

/// A result whose error is a [`VqaError`].
pub type Result<T> = std::result::Result<T, VqaError>;

/// What went wrong in building, training or running SaL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum VqaError {
    #[error("setting {setting} must be {rule}")]
    Setting { setting: &'static str, rule: &'static str },
    #[error("question {id} cannot be used")]
    Question { id: Id, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("there are no {0} questions")]
    NoQuestions(&'static str),
    #[error("model {model:?} is not a trained SaL model; make one with `sal vqa train`")]
    NotTrained { model: String },
    #[error("model {model:?} has no weight {name}, which the settings need")]
    MissingWeight { model: String, name: String },
    #[error(transparent)]
    Data(#[from] sal_data::DataError),
    #[error(transparent)]
    Tss(#[from] sal_tss::TssError),
    #[error(transparent)]
    Fusion(#[from] sal_fusion::FusionError),
    #[error(transparent)]
    Scp(#[from] sal_scp::ScpError),
    #[error(transparent)]
    Model(#[from] sal_seq2seq::Error),
    #[error(transparent)]
    Metrics(#[from] sal_metrics::MetricsError),
    #[error(transparent)]
    Train(#[from] sal_train::TrainError),
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}

impl VqaError {
    pub(crate) fn question(id: &Id, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Question { id: id.clone(), source: source.into() }
    }
}
