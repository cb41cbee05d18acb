//! T5, T5 v1.1 and Flan-T5, trainable, on fused kernels.
//!
//! ```no_run
//! use candle_core::Device;
//! use sal_data::{ModelFiles, Tokenizer};
//! use sal_kernels::Backend;
//!
//! let files = ModelFiles::open("google-t5/t5-small")?; // or a folder
//! let model = sal_t5::load(&files, &Backend::new(&Device::Cpu)?)?;
//! let lines = ["translate English to German: The house is small."];
//! let text = sal_seq2seq::generate_text(&model, &Tokenizer::load(&files)?, &lines, &Default::default(), |_| ())?;
//! assert_eq!(text, [["Das Haus ist klein."]]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The result is a [`sal_seq2seq::Model`], which takes input embeddings and an extra attention bias,
//! and has the backward pass. For random weights, give [`T5Config::architecture`] to
//! [`Model::random`](sal_seq2seq::Model::random).

mod architecture;
mod buckets;
mod config;
mod load;

pub use config::T5Config;
pub use load::{MODEL_TYPES, load};
