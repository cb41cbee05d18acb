#![doc = include_str!("../README.md")]

mod chat;
mod error;
mod extractive;
mod hash;
mod label;
mod refiner;
mod sentences;
mod store;

pub use chat::ChatRefiner;
pub use error::{RefineError, Result};
pub use extractive::ExtractiveRefiner;
pub use label::{Label, labels, most_named};
pub use refiner::{PAPER_PROMPT, RefineSettings, Refiner};
pub use sentences::sentences;
pub use store::{Item, Refined, read_refined, refine_all};
