//! BRIO's length-normalised scores and ranking loss (Liu et al. 2022), on any model's log-probabilities.
//!
//! ```
//! use candle_core::{Device, Tensor, Var};
//! use sal_brio::{Brio, BrioConfig, Ranking};
//!
//! let brio = Brio::new(BrioConfig::default())?;
//!
//! // One example with two candidates, of two and three tokens. The model prefers the first.
//! let log_probs = Var::new(&[-0.1f32, -0.2, -1.0, -2.0, -0.5], &Device::Cpu)?;
//! let scores = brio.scores(&log_probs, &[2, 3])?;
//!
//! // A metric such as ROUGE prefers the second.
//! let ranking = brio.ranking_loss(&scores, &[Ranking::new(&[0.1, 0.4])?])?;
//! let cross_entropy = Tensor::new(2.5f32, &Device::Cpu)?; // the model's loss on the reference
//! let grads = brio.total(&cross_entropy, &ranking)?.backward()?;
//!
//! // Descent makes the first candidate less likely and the second more so.
//! let grad = grads.get(&log_probs).unwrap().to_vec1::<f32>()?;
//! assert!(grad[0] > 0.0 && grad[4] < 0.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Everything is ordinary candle code, on any device, and a batch of any size takes the same few ops.
//! Equation numbers are those of the figure-captioning paper that uses BRIO.
//!
//! The defaults are BRIO's settings for XSum, which go with label smoothing of 0.1 in the caller's
//! cross-entropy. Its settings for CNN/DailyMail weigh the ranking far more, and can collapse short outputs.

mod config;
mod error;
mod loss;
mod ranking;

pub use config::{BrioConfig, Reduction};
pub use error::{BrioError, Result};
pub use loss::Brio;
pub use ranking::{MAX_CANDIDATES, Ranking};
