#![doc = include_str!("../README.md")]

mod answers;
mod coverage;
mod error;
mod example;
mod folder;
mod inputs;
mod model;
mod prefetch;
mod settings;
mod training;

pub use coverage::Coverage;
pub use error::{Result, VqaError};
pub use example::Summary;
pub use inputs::Inputs;
pub use model::Sal;
pub use settings::{AnswerLoss, AnswerSettings, ScpSettings, Settings};
pub use training::Training;
