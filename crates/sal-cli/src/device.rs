//! The `--device`, `--precision` and `--quantize` options.

use anyhow::{Context, Result};
use candle_core::Device;
use sal_kernels::{Backend, Precision, Quantize};
use sal_train::Launch;

/// Where and at what precision to run.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct DeviceOptions {
    /// Where to run.
    #[arg(long, global = true, value_enum, default_value_t)]
    device: DeviceChoice,
    /// Of matrix products and attention [default: bf16 on CUDA, f32 elsewhere].
    #[arg(long, global = true, value_enum)]
    precision: Option<PrecisionChoice>,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum DeviceChoice {
    /// A GPU if this build and this machine have one, and otherwise the CPU.
    #[default]
    Auto,
    /// The CPU. RAYON_NUM_THREADS limits its threads.
    Cpu,
    /// An NVIDIA GPU. CUDA_VISIBLE_DEVICES chooses which.
    Cuda,
    /// An Apple GPU.
    Metal,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum PrecisionChoice {
    F32,
    Bf16,
}

/// The option of commands that run a model without training it.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct QuantizeOption {
    /// Round the linear layers to 8 bits, which is two to three times as fast on many inputs. It runs on the CPU.
    #[arg(long, value_enum)]
    quantize: Option<QuantizeChoice>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum QuantizeChoice {
    Int8,
}

impl QuantizeOption {
    /// `backend`, for inference.
    pub fn apply(self, backend: Backend) -> Result<Backend> {
        Ok(backend.for_inference(self.quantize.map(|QuantizeChoice::Int8| Quantize::Int8))?)
    }
}

impl DeviceOptions {
    /// Opens the device, and says on stderr which it is.
    pub fn open(self) -> Result<Backend> {
        self.open_for(None)
    }

    /// Opens the device of a process that a launcher may have started. Its local rank chooses the GPU.
    pub fn open_for(self, launch: Option<Launch>) -> Result<Backend> {
        Ok(announce(self.choose(launch)?, launch))
    }

    /// Opens the device for a model that will not be trained.
    pub fn open_for_inference(mut self, option: QuantizeOption) -> Result<Backend> {
        if let (DeviceChoice::Auto, Some(_)) = (self.device, option.quantize) {
            self.device = DeviceChoice::Cpu;
        }
        Ok(announce(option.apply(self.choose(None)?)?, None))
    }

    fn choose(self, launch: Option<Launch>) -> Result<Backend> {
        let (cpu, cuda) =
            (|| Backend::new(&Device::Cpu), || cuda(launch.map_or(0, |launch| launch.local_rank)));
        let mut backend = match self.device {
            DeviceChoice::Cpu => cpu()?,
            DeviceChoice::Cuda => cuda()?,
            DeviceChoice::Metal => metal()?,
            DeviceChoice::Auto if !cfg!(any(feature = "cuda", feature = "metal")) => cpu()?,
            DeviceChoice::Auto => if cfg!(feature = "cuda") { cuda() } else { metal() }.or_else(|error| {
                eprintln!("auto is using the CPU, because {error:#}");
                cpu()
            })?,
        };
        match self.precision {
            Some(PrecisionChoice::F32) => backend = backend.with_precision(Precision::F32)?,
            Some(PrecisionChoice::Bf16) => backend = backend.with_precision(Precision::Bf16)?,
            None => {}
        }
        Ok(backend)
    }
}

fn announce(backend: Backend, launch: Option<Launch>) -> Backend {
    match launch {
        Some(Launch { rank, ranks, .. }) => eprintln!("rank {rank} of {ranks}, device: {backend}"),
        None => eprintln!("device: {backend}"),
    }
    backend
}

#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
fn cuda(local_rank: usize) -> Result<Backend> {
    // A launcher may show each rank only its own GPU.
    #[cfg(feature = "cuda")]
    return Backend::cuda_devices()
        .and_then(|count| Backend::cuda(local_rank % count.max(1)))
        .context("device cuda cannot be opened; check nvidia-smi, or use --device cpu");
    #[cfg(not(feature = "cuda"))]
    anyhow::bail!("device cuda is not compiled in; build with `--features cuda`, or use --device cpu")
}

fn metal() -> Result<Backend> {
    anyhow::ensure!(
        cfg!(feature = "metal"),
        "device metal is not compiled in; on a Mac build with `--features metal`, or use --device cpu"
    );
    Device::new_metal(0)
        .and_then(|device| Backend::new(&device))
        .context("device metal cannot be opened; use --device cpu")
}

/// If `error` is the GPU running out of memory, says which settings to lower.
pub fn explain_out_of_memory(error: anyhow::Error, settings: &str) -> anyhow::Error {
    // candle's errors carry the driver's only as text.
    let text = format!("{error:#}");
    match ["CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED"].iter().any(|sign| text.contains(sign)) {
        true => error.context(format!("the GPU is out of memory; lower {settings}")),
        false => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_running_out_of_memory_gets_advice() {
        let explain = |cause: &str| {
            explain_out_of_memory(anyhow::anyhow!("{cause}").context("step 3"), "--batch-size").to_string()
        };
        assert_eq!(
            explain("DriverError(CUDA_ERROR_OUT_OF_MEMORY, \"out of memory\")"),
            "the GPU is out of memory; lower --batch-size"
        );
        assert_eq!(explain("no such file"), "step 3");
    }
}
