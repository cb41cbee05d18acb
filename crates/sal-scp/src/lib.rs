#![doc = include_str!("../README.md")]

mod bias;
mod config;
mod cpu;
mod dense;
mod error;
mod grid;

pub use bias::{CompactBias, LEARNING_RATE_FACTOR, MAX_DENSE_ELEMENTS, MAX_HEADS, NO_BOX, ScpBias};
pub use config::{MAX_GRID, MAX_SCALE, ScpConfig};
pub use error::{Result, ScpError};
pub use grid::MAX_COORDINATE;
