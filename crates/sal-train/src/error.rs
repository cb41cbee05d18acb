//! Why a run stopped.

/// A result whose error is a [`TrainError`].
pub type Result<T> = std::result::Result<T, TrainError>;

/// Whatever error a task returns.
pub type TaskError = Box<dyn std::error::Error + Send + Sync>;

/// Why a run stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum TrainError {
    #[error("setting train.{setting} must be {rule}, not {value}")]
    Setting { setting: &'static str, rule: &'static str, value: String },
    #[error("there are no examples to train on")]
    NoExamples,
    #[error(
        "step {step}: the {what} is {value}, not a finite number, so training stopped; try a lower learning rate"
    )]
    NotFinite { step: u64, what: &'static str, value: f64 },
    #[error("the outputs had collapsed at every validation, so no model was kept; try another learning rate")]
    Collapsed,
    #[error("step {step}: cannot {action}")]
    Task { step: u64, action: &'static str, source: TaskError },
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}
