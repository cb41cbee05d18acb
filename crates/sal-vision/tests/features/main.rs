//! Image files, DETR and ViT, against Pillow and PyTorch.

mod checkpoints;
mod images;
mod parity;

use std::path::{Path, PathBuf};

use candle_core::Device;
use sal_data::ModelFiles;
use sal_kernels::Backend;

/// Made by tests/oracle/image_files.py and detr_vit.py.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/features/fixtures").join(name)
}

fn tiny(name: &str) -> ModelFiles {
    ModelFiles::open_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name))
        .unwrap()
}

fn cpu() -> Backend {
    Backend::new(&Device::Cpu).unwrap()
}

/// The result must be an error that mentions each of `parts`.
#[track_caller]
fn assert_refused<T>(result: sal_vision::Result<T>, parts: &[&str]) {
    let Err(error) = result else { panic!("expected an error about {parts:?}") };
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}
