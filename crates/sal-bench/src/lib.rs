#![doc = include_str!("../README.md")]

mod attention;
mod batches;
mod brio;
mod generate;
mod text;
mod train;
mod workload;

pub use attention::AttentionSpec;
pub use batches::ModelSpec;
pub use brio::BrioSpec;
pub use generate::GenerateSpec;
pub use text::TextSpec;
pub use train::TrainSpec;
pub use workload::{Workload, time};
