#![doc = include_str!("../README.md")]

mod config;
mod error;
mod fusion;
mod inputs;
mod layout;
mod projection;
mod rates;
mod regions;

pub use config::{FusionConfig, MAX_WIDTH};
pub use error::{FusionError, Result};
pub use fusion::{Dropout, Fusion};
pub use inputs::{FusionInputs, MAX_COORDINATE, Regions, Segment, Tags, Token};
pub use rates::{FEATURE_LEARNING_RATE_FACTOR, FEATURE_PROJECTIONS, is_feature_projection};
