//! The workloads that `cargo bench`, `sal bench` and the comparison with PyTorch all time.
//!
//! ```
//! use sal_bench::AttentionSpec;
//! use sal_kernels::Backend;
//!
//! let backend = Backend::new(&candle_core::Device::Cpu)?;
//! let mut workload = AttentionSpec { batch: 1, length: 100, ..AttentionSpec::default() }.build(&backend)?;
//! assert!(sal_bench::time(&mut *workload, &backend, 1)? > 0.0);
//! # Ok::<(), anyhow::Error>(())
//! ```

mod attention;
mod batches;
mod brio;
mod generate;
mod train;
mod workload;

pub use attention::AttentionSpec;
pub use batches::ModelSpec;
pub use brio::BrioSpec;
pub use generate::GenerateSpec;
pub use train::TrainSpec;
pub use workload::{Workload, time};
