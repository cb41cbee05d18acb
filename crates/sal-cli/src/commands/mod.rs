//! One module for each group of commands.

pub mod bench;
pub mod doctor;
pub mod generate;
pub mod score;
pub mod vqa;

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

/// The settings of a command that has none, so that any given are refused.
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct NoSettings {}
