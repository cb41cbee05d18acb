//! One module for each group of commands.

mod ask;
pub mod bench;
pub mod caption;
pub mod data;
pub mod doctor;
pub mod export;
pub mod extract;
pub mod generate;
pub mod ocr;
mod recipe;
pub mod report;
pub mod score;
pub mod vqa;

use std::path::{Path, PathBuf};

use sal_cli::{DeviceOptions, Overrides};

/// Options that every command takes.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    device: DeviceOptions,
    /// Decides new weights, the order of examples and dropout [default: 0].
    #[arg(long, global = true, value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    seed: Option<u64>,
}

/// Refuses, before any long work, an output that cannot be written or that would replace an input.
fn check_output<'a>(out: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> anyhow::Result<()> {
    let real = out.canonicalize().ok().filter(|path| path.is_file());
    let clash = real.is_some() && inputs.into_iter().any(|input| input.canonicalize().ok() == real);
    anyhow::ensure!(!clash, "--out {} is also an input; choose another file", out.display());
    Ok(sal_data::check_writable(out)?)
}

/// The settings of a command that has none, so that any given are refused.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct NoSettings {}
