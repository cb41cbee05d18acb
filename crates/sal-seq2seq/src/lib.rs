//! What encoder-decoder backbones share: packed batches, sub-layers with a hand-written backward
//! pass, weight files, a key-value cache and search.
//!
//! A backbone crate describes its network as an [`Architecture`], and gets a [`Model`] that trains
//! and decodes. A training step is:
//!
//! ```
//! use sal_kernels::{Grads, loss::Loss};
//! use sal_seq2seq::{Model, Target, Tokens};
//!
//! fn step(model: &Model, grads: &mut Grads) -> candle_core::Result<f32> {
//!     let inputs = Tokens::new([vec![5, 6, 7, 1], vec![8, 1]]);
//!     let target = Target::new(Tokens::new([vec![9, 1], vec![10, 11, 1]]));
//!
//!     let (logits, tape) = model.forward(&model.source(&inputs)?, &target, None)?;
//!     let (loss, d_logits) = Loss::CrossEntropy { smoothing: 0.0 }.mean(model.backend(), &logits, &target.one_hot())?;
//!     let d_source = model.backward(tape, &d_logits, grads)?;
//!     model.embed_backward(inputs.ids(), &d_source.embeddings, grads)?;
//!     loss.to_scalar()
//! }
//! ```
//!
//! [`Model::logits`] is the same pass as one node of candle's autograd, for `loss.backward()`.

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

pub use architecture::{Architecture, DropoutRates, SpecialTokens, check_ranges, model_type};
pub use batch::{MAX_SEQUENCE_TOKENS, Noise, Source, Target, Tokens, batches_by_length};
pub use decoding::Decoding;
pub use error::{Error, Result};
pub use model::{Model, SourceGrads, Tape};
pub use text::{generate_from_ids, generate_text};
pub use weights::{WeightFiles, write_safetensors};
