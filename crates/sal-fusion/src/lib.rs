//! Word, box and visual embeddings fused into one transformer input.
//!
//! ```
//! use candle_core::{DType, Device, Tensor};
//! use candle_nn::{VarBuilder, VarMap};
//! use sal_fusion::{Fusion, FusionConfig, FusionInputs, Regions, Segment, Token};
//!
//! let weights = VarMap::new();
//! let vb = VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu);
//! let fusion = Fusion::new(FusionConfig::default(), 512, vb.pp("fusion"))?;
//!
//! // A question token, then two pieces of one OCR word.
//! let piece = Token { segment: Segment::Ocr, region: Some(0) };
//! let inputs = FusionInputs {
//!     tokens: vec![Token { segment: Segment::Question, region: None }, piece, piece],
//!     ocr: Regions { boxes: vec![Some([0.1, 0.2, 0.4, 0.3])], ..Default::default() },
//!     ..Default::default()
//! };
//! let word_embeddings = Tensor::ones((3, 512), DType::F32, &Device::Cpu)?;
//! let fused = fusion.forward(&word_embeddings, &inputs, None)?.to_vec2::<f32>()?;
//!
//! assert_eq!(fused[0], [1.0; 512]); // The question is unchanged.
//! assert_ne!(fused[1], [1.0; 512]); // Both pieces got their word's box.
//! assert_eq!(fused[1], fused[2]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What it computes
//!
//! Equations 1 to 3 of *Separate and Locate* (SaL), on a packed batch `[tokens, width]` with no padding:
//!
//! ```text
//! visual = RMSNorm(Linear(feature)) + RMSNorm(Linear(box)) + layout(box)
//! fused  = W_t5 (word embedding + tag) + dropout(visual) + segment embedding
//! ```
//!
//! OCR words and objects have separate weights. A patch token is `RMSNorm(Linear(patch))`, under the same
//! dropout, plus its segment embedding. A term is left out when it is switched off or a region lacks its
//! input, so data without boxes or features trains without them.
//!
//! The segment embedding is in the authors' code but not the paper, and is on by default. `W_t5` is in the
//! paper but not the code, and is off.
//!
//! # The paper's ablations
//!
//! | Table | Row | Setting |
//! | --- | --- | --- |
//! | 4 | OCR Visual: FRCNN | [`FusionConfig::ocr_features`] |
//! | 4 | OCR Visual: ViT | [`FusionConfig::patches`] |
//! | 4 | OBJ Visual | [`FusionConfig::object_features`] |
//! | 5 | Layout embedding | [`FusionConfig::layout`] |
//! | 6 | Tag | [`FusionInputs::tags`] |
//!
//! # Weights
//!
//! A weight exists only when its setting is on, and gets a gradient only from a batch that uses it. Below,
//! `KIND` is `ocr` or `object`, and `TERM` is `KIND.box`, `KIND.feature` or `patch`.
//!
//! | Name | Shape | Starts as |
//! | --- | --- | --- |
//! | `TERM.linear.weight` | `[width, input]` | Uniform within `1 / sqrt(input)` |
//! | `TERM.linear.bias` | `[width]` | The same |
//! | `TERM.norm.weight` | `[width]` | One |
//! | `KIND.word.offset`, which is `W_t5` minus the identity | `[width, width]` | Zero |
//! | `ocr.layout.x1`, `y1`, `x2`, `y2`, `width`, `height` | `[1000, width]` | Standard normal |
//! | `segment.weight` | `[3, width]`, or `[4, width]` with patches | Zero |
//!
//! The paper's recipe trains the two feature projections at [`FEATURE_LEARNING_RATE_FACTOR`] times the base
//! rate. [`is_feature_projection`] picks them out.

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
