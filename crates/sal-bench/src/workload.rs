//! A piece of work to time.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use candle_core::Tensor;
use sal_kernels::Backend;

/// A piece of work that can be repeated.
pub trait Workload: Send {
    /// Does the work once. A GPU may still be busy with it afterwards.
    fn run(&mut self) -> Result<()>;

    /// Writes the inputs, and the results with dropout off, for a peer to repeat and check.
    fn export(&mut self, dir: &Path) -> Result<()>;
}

/// The mean seconds of `runs` runs in a row, with the device idle before and after.
pub fn time(workload: &mut dyn Workload, backend: &Backend, runs: u64) -> Result<f64> {
    backend.device().synchronize()?;
    let start = Instant::now();
    backend.run(|| (0..runs).try_for_each(|_| workload.run()))?;
    backend.device().synchronize()?;
    Ok(start.elapsed().as_secs_f64() / runs as f64)
}

pub(crate) fn write_case(dir: &Path, tensors: Vec<(String, Tensor)>) -> Result<()> {
    Ok(sal_seq2seq::write_safetensors(&dir.join("case.safetensors"), &tensors)?)
}

/// Whole numbers as a tensor. f32 holds them exactly up to 2^24.
pub(crate) fn numbers(values: impl IntoIterator<Item = i64>) -> Result<Tensor> {
    Ok(Tensor::from_iter(values.into_iter().map(|value| value as f32), &candle_core::Device::Cpu)?)
}
