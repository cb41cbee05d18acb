//! Fused transformer ops on candle tensors, each with a hand-written backward pass.
//!
//! ```
//! use candle_core::Device;
//! use sal_kernels::attention::{Attention, Inputs, Layout};
//! use sal_kernels::{Backend, Key};
//!
//! # fn main() -> candle_core::Result<()> {
//! // Two sequences of 3 and 5 tokens, packed with no padding; 2 heads of 16.
//! let backend = Backend::new(&Device::Cpu)?;
//! let qkv = Inputs::Fused(Key::new(1).normal((8, 3 * 32), 1.0, &Device::Cpu)?);
//! let attention = Attention::new(Layout::within(&[3, 5], false)?, 2);
//!
//! let output = attention.forward(&backend, &qkv)?;
//! assert_eq!(output.values.dims(), [8, 32]);
//!
//! let grads = attention.backward(&backend, &qkv, &output, &output.values.ones_like()?)?;
//! assert_eq!(grads.inputs.queries()?.dims(), [8, 32]);
//! # Ok(()) }
//! ```
//!
//! Activations are `[tokens, width]` matrices. The caller keeps what the backward pass needs, and
//! weight gradients accumulate in place in [`Grads`]. [`track`] joins such a pass to candle's autograd.
//!
//! Each op has a `reference` in plain candle ops, which runs on any device and is the test oracle; a
//! threaded `cpu` kernel whose SIMD level is chosen at run time; and a `cuda` kernel. A [`Backend`]
//! picks among them. Results are the same on every run, and on the CPU for any number of threads.
//!
//! Tensors are f32, except that in mixed precision the operands of matrix products and of attention,
//! and their gradients, are bf16: [`Backend::dtype`].

pub mod activation;
pub mod adam;
pub mod attention;
mod autograd;
mod backend;
pub mod bias;
mod check;
pub mod conv;
pub mod dropout;
mod gpu;
mod host;
pub mod loss;
pub mod matmul;
pub mod norm;
mod params;
mod random;
pub mod rows;
mod stored;
pub mod top_k;
pub mod verify;

pub use autograd::track;
pub use backend::{Backend, Precision};
pub use gpu::{Replay, Varying};
pub use host::Isa;
pub use params::{Finished, Grads, Init, Params, Plan, Slot};
pub use random::Key;
pub use stored::write_tensors;
