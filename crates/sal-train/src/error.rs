//! Why a run stopped.

use std::path::PathBuf;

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
    #[error("stopped, with step {step} saved; resume the run to go on")]
    Stopped { step: u64 },
    #[error("{0} is not empty; choose a new folder, so that nothing is overwritten")]
    NotEmpty(PathBuf),
    #[error("{0} is not empty: it holds an earlier run; resume that (--resume), or choose a new folder")]
    EarlierRun(PathBuf),
    #[error("{0} is in use by another run")]
    InUse(PathBuf),
    #[error("cannot resume {dir}: {problem}")]
    Resume { dir: PathBuf, problem: String },
    #[error("{path} has format version {found}, and this release reads up to {known}; upgrade sal")]
    Format { path: PathBuf, found: u32, known: u32 },
    #[error("cannot {action} {path}")]
    File { action: &'static str, path: PathBuf, source: std::io::Error },
    #[error("{path}: line {line} is not an event")]
    Log { path: PathBuf, line: usize, source: serde_json::Error },
    #[error("cannot train on several processes: {0}")]
    Group(String),
    #[error("another rank has died or cannot be reached")]
    RankLost,
    #[error(transparent)]
    Data(#[from] sal_data::DataError),
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}
