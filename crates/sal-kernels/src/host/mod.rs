//! What the CPU kernels share: SIMD vectors, the register tile, and access to tensors' memory.

mod element;
mod memory;
mod simd;
mod tile;
mod transpose;

pub(crate) use element::Element;
pub(crate) use memory::{
    Aligned, Disjoint, Matrix, Read, create, prefetch_run, rows_per_task, write, write_as, zeros,
};
pub use simd::Isa;
pub(crate) use simd::{At, Bits, Floats, each, enter, largest, vectorized};
pub(crate) use tile::{Right, TILE_ROWS, multiply, multiply_raw, prefetch};
pub(crate) use transpose::transpose;
