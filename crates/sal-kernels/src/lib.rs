#![doc = include_str!("../README.md")]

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
pub mod linear;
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
pub use backend::{Backend, Precision, Quantize};
pub use gpu::{Replay, Varying};
pub use host::Isa;
pub use params::{Finished, Grads, Init, Params, Plan, Slot, Uses, Values};
pub use random::Key;
pub use stored::write_tensors;
