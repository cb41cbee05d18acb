#![doc = include_str!("../README.md")]

mod config;
mod error;
mod loss;
mod ranking;

pub use config::{BrioConfig, Reduction};
pub use error::{BrioError, Result};
pub use loss::Brio;
pub use ranking::{MAX_CANDIDATES, Ranking};
