//! News of a run, for progress bars and logs.

use serde::{Deserialize, Serialize};

/// Something that a run has done.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// A step is done.
    Step {
        /// Its number, from 1.
        step: u64,
        /// The batch's loss.
        loss: f64,
        /// The learning rate used.
        rate: f64,
        /// The gradient's norm before clipping.
        gradient_norm: f64,
        /// Input and target tokens, over all ranks.
        tokens_per_second: f64,
    },
    /// A validation is done.
    #[serde(rename = "validation")]
    Validated {
        /// Its result.
        #[serde(flatten)]
        validation: Validation,
        /// Whether it is the best so far, and so is the run folder's model.
        best: bool,
    },
    /// A validation found that the outputs have collapsed, so these weights are not the best.
    Collapsed {
        /// The step that it followed.
        step: u64,
    },
    /// A checkpoint is damaged, and was renamed to `checkpoint-N.damaged`. This is not logged.
    Skipped {
        /// Its step.
        step: u64,
    },
    /// The run goes on from a checkpoint. This is not logged.
    Resumed {
        /// The steps already done.
        step: u64,
    },
}

impl Event {
    /// The step that it is about.
    pub fn step(&self) -> u64 {
        match *self {
            Self::Validated { validation: Validation { step, .. }, .. }
            | Self::Step { step, .. }
            | Self::Collapsed { step }
            | Self::Skipped { step }
            | Self::Resumed { step } => step,
        }
    }
}

/// A validation's result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    /// The step that it followed.
    pub step: u64,
    /// The task's score.
    pub score: f64,
}
