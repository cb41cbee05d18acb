#![doc = include_str!("../README.md")]

mod candidates;
mod captioner;
mod error;
mod input;
mod settings;
mod stages;
mod training;

pub use candidates::{Candidates, read_candidates, write_candidates};
pub use captioner::{Captioner, DEFAULT_MODEL, load_backbone};
pub use error::{CaptionError, Result};
pub use input::Summary;
pub use settings::{CandidateSettings, InputSettings, Settings};
pub use stages::{consensus, refine};
pub use training::Training;
