#![doc = include_str!("../README.md")]

mod architecture;
mod config;
mod load;

pub use config::{Family, PegasusConfig};
pub use load::{MODEL_TYPES, load};
