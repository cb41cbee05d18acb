//! The `--device` option.

use anyhow::{Result, bail};
use candle_core::Device;
use sal_kernels::Backend;

/// Where to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum DeviceChoice {
    /// A GPU if this build and this machine have one, and otherwise the CPU.
    #[default]
    Auto,
    /// The CPU. RAYON_NUM_THREADS limits its threads.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// An Apple GPU.
    Metal,
}

impl DeviceChoice {
    /// Opens the device, and says on stderr which it is.
    pub fn open(self) -> Result<Backend> {
        let backend = match self {
            Self::Auto | Self::Cpu => Backend::new(&Device::Cpu)?,
            Self::Cuda => bail!("device cuda is not compiled in; use --device cpu"),
            Self::Metal => bail!("device metal is not compiled in; use --device cpu"),
        };
        eprintln!("device: {backend}");
        Ok(backend)
    }
}
