//! Choosing a model's output tokens.

mod greedy;

pub use greedy::greedy;
