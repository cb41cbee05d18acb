//! The paths that GPUs take, checked on the CPU: Metal's reference ops, and the CUDA kernels' sources.

use anyhow::Result;
use candle_core::Device;
use sal_doctor::{Finding, decoding, learning, step};
use sal_kernels::Backend;

fn assert_pass(backend: &Backend, checks: &[fn(&Backend) -> Result<Finding>]) -> Result<()> {
    for check in checks {
        let finding = check(backend)?;
        println!("{backend}: {finding:?}");
        assert!(finding.passed);
    }
    Ok(())
}

#[test]
fn the_reference_ops_learn() -> Result<()> {
    assert_pass(&Backend::reference(&Device::Cpu), &[learning])
}

#[test]
fn the_cpu_kernels_step_and_decode_as_the_reference_does() -> Result<()> {
    assert_pass(&Backend::new(&Device::Cpu)?, &[step, decoding])
}

#[test]
#[cfg(feature = "cuda-emulation")]
fn the_cuda_kernels_step_decode_and_learn() -> Result<()> {
    let bf16 = Backend::emulated_cuda();
    assert_pass(&bf16.clone().with_precision(sal_kernels::Precision::F32)?, &[step, decoding])?;
    assert_pass(&bf16, &[step, decoding, learning])
}
