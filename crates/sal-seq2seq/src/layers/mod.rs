//! The parts of an [`Architecture`](crate::Architecture). They hold the slots of their weights, and
//! each has a forward pass that returns what its backward pass needs.

mod linear;
mod norm;
mod stack;
mod sublayer;

pub use linear::Linear;
pub use norm::Norm;
pub use stack::{RelativeBias, Stack};
pub(crate) use stack::{Scope, Sites, StackGrads, StackTape};
pub use sublayer::{Core, SubLayer};
