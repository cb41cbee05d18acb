//! What the end-to-end tests share.
#![allow(dead_code, reason = "each test file uses its own part")]

use std::path::{Path, PathBuf};

use candle_core::{Device, Tensor};
use sal_data::ModelFiles;
use sal_kernels::Backend;
use sal_kernels::verify::relative_error;

/// A tiny model's folder, made by tests/oracle/tiny_models.py.
pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn files(name: &str) -> ModelFiles {
    ModelFiles::open_dir(fixture(name)).expect("a fixture")
}

pub fn cpu() -> Backend {
    Backend::new(&Device::Cpu).expect("the CPU")
}

/// The fused kernels, and the reference ops that Metal runs.
pub fn backends() -> [Backend; 2] {
    [cpu(), Backend::reference(&Device::Cpu)]
}

/// Fails on NaN too. Returns the error.
#[track_caller]
pub fn assert_close(got: &Tensor, want: &Tensor, tolerance: f64, what: &str) -> f64 {
    let error = relative_error(got, want).unwrap_or_else(|error| panic!("{what}: {error}"));
    assert!(error <= tolerance, "{what}: relative error {error:.2e}");
    error
}
