//! What the end-to-end tests share.
#![allow(dead_code, reason = "each test file uses its own part")]

use std::path::{Path, PathBuf};

use candle_core::{Device, Tensor};
use sal_data::ModelFiles;
use sal_kernels::Backend;
use sal_kernels::verify::relative_error;
use sal_seq2seq::Model;
use sal_seq2seq::layers::Positions;

pub const TINY_MODELS: [&str; 5] = ["t5", "flan", "pegasus_x", "pegasus", "bart"];

/// Whether training changes a weight. Pegasus's positions and the logits' bias are fixed.
pub fn is_learned(model: &Model, name: &str) -> bool {
    let fixed_positions = matches!(model.architecture().encoder.positions, Some(Positions::Stored(_)));
    name != "final_logits_bias" && !(fixed_positions && name.contains("embed_positions"))
}

/// Softmax ignores what is added to all of a query's scores, so this bias's true gradient is zero.
pub fn has_no_effect(name: &str) -> bool {
    name.ends_with("k_proj.bias")
}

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

/// The fused kernels, the reference ops that Metal runs and, if they are built, CUDA's kernels in f32.
pub fn backends() -> Vec<Backend> {
    vec![
        cpu(),
        Backend::reference(&Device::Cpu),
        #[cfg(feature = "cuda-emulation")]
        Backend::emulated_cuda().with_precision(sal_kernels::Precision::F32).expect("f32"),
    ]
}

/// Fails on NaN too. Returns the error.
#[track_caller]
pub fn assert_close(got: &Tensor, want: &Tensor, tolerance: f64, what: &str) -> f64 {
    let error = relative_error(got, want).unwrap_or_else(|error| panic!("{what}: {error}"));
    assert!(error <= tolerance, "{what}: relative error {error:.2e}");
    error
}
