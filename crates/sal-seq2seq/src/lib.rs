#![doc = include_str!("../README.md")]

mod architecture;
mod autograd;
mod batch;
mod decoding;
mod error;
pub mod folder;
pub mod layers;
mod model;
pub mod search;
mod text;
mod weights;

pub use architecture::{Architecture, Configs, DropoutRates, SpecialTokens, check_ranges, model_type};
pub use batch::{MAX_SEQUENCE_TOKENS, Noise, Source, Target, Tokens};
pub use decoding::{Decoding, Room};
pub use error::{Error, Result};
pub use model::{Model, SourceGrads, Tape};
pub use text::{generate_from_ids, generate_lines, generate_text};
pub use weights::{WeightFiles, write_safetensors};
