//! Spatial Circle Position (SCP): a learned attention bias from the distance between boxes.
//!
//! ```
//! use candle_core::{DType, Device, Tensor};
//! use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap};
//! use sal_scp::{LEARNING_RATE_FACTOR, ScpBias, ScpConfig};
//!
//! let weights = VarMap::new();
//! let vb = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
//! let scp = ScpBias::new(ScpConfig::default(), 12, vb.pp("scp"))?;
//!
//! // One example: a question token, then two OCR tokens with their boxes.
//! let boxes = [None, Some([0.1, 0.1, 0.2, 0.2]), Some([0.7, 0.1, 0.9, 0.2])];
//! let bias = scp.dense(&[boxes])?;
//! assert_eq!(bias.dims(), [1, 12, 3, 3]);
//!
//! // Add it to the attention scores. `ops::softmax_last_dim` would cut the gradient.
//! let scores = Tensor::zeros((1, 12, 3, 3), DType::F32, &Device::Cpu)?;
//! let attention = candle_nn::ops::softmax(&(scores + bias)?, 3)?;
//!
//! // The table gets its own, higher learning rate.
//! let mut optimizer = AdamW::new_lr(weights.all_vars(), 2e-4 * LEARNING_RATE_FACTOR)?;
//! optimizer.backward_step(&attention.narrow(3, 2, 1)?.sum_all()?.neg()?)?;
//! assert!(scp.table().abs()?.sum_all()?.to_scalar::<f32>()? > 0.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What it computes
//!
//! Equations 4 to 6 of *Separate and Locate* (SaL). A box is `[x1, y1, x2, y2]`, in fractions of the image.
//!
//! ```text
//! cell          = floor(grid * centre of the box), clamped into the grid
//! bucket[q, k]  = floor(scale * Euclidean distance between the cells of q and k)
//! bias[h, q, k] = table[bucket[q, k], h]    if both tokens have a box, else 0
//! ```
//!
//! Give a box to OCR tokens only, and add the same bias to the scores of every encoder layer, on top of any
//! 1-D position bias.
//!
//! | Your attention | Use |
//! | --- | --- |
//! | Takes a `[batch, heads, tokens, tokens]` bias or mask | [`ScpBias::dense`] |
//! | Is a fused kernel that looks the bias up itself | [`ScpBias::compact`] |
//!
//! # Train the table at 100 times the base rate
//!
//! The table starts at zero, so adding it leaves a pretrained model unchanged. Adam moves a weight by about
//! one learning rate a step, and an entry must reach several units before it redirects attention. At a
//! fine-tuning rate of 2e-4 that takes thousands of steps, so a shorter run behaves as if SCP were off while
//! its loss still falls. Put the table in its own parameter group at [`LEARNING_RATE_FACTOR`] times the base
//! rate. This departs from the paper, which gives the table no rate of its own.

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
