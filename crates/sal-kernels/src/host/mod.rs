//! What the CPU kernels share: SIMD vectors, the register tile, and access to tensors' memory.

mod memory;
mod simd;
mod tile;
mod transpose;

pub(crate) use memory::{Aligned, Disjoint, Matrix, Read, create, rows_per_task, write};
pub use simd::Isa;
pub(crate) use simd::{At, Bits, Floats, each, enter, vectorized};
pub(crate) use tile::{Right, TILE_ROWS, multiply, multiply_raw, prefetch};
pub(crate) use transpose::transpose;
