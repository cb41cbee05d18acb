//! The choice among an op's kernels and its reference.

use candle_core::{DType, Device, Result, Tensor, bail};
use half::bf16;

use crate::gpu::Gpu;
use crate::{Isa, host};

/// Where and how ops run.
#[derive(Clone, Debug)]
pub struct Backend {
    device: Device,
    pub(crate) kind: Kind,
    /// Set if weights are kept for inference alone.
    pub(crate) inference: Option<(Isa, Option<Quantize>)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Cpu(Isa),
    #[cfg_attr(
        not(any(feature = "cuda", feature = "cuda-emulation")),
        allow(dead_code, reason = "needs a driver")
    )]
    Cuda(Gpu),
    Reference,
}

/// The precision of matrix products and attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// f32 throughout.
    F32,
    /// bf16 operands, with f32 sums, master weights, residual stream, softmax statistics, logits and
    /// optimiser state. Only on CUDA, where it is the default.
    Bf16,
}

/// A smaller and faster form of a model's linear layers, for inference on the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantize {
    /// 8-bit weights with a scale for each output, and 8-bit inputs with a scale for each token.
    Int8,
}

impl Backend {
    /// The fastest kernels that this build has for `device`.
    pub fn new(device: &Device) -> Result<Self> {
        match device {
            Device::Cpu => Ok(Self::cpu(Isa::best())),
            #[cfg(feature = "cuda")]
            Device::Cuda(device) => Ok(Self::with_driver(crate::gpu::cuda::Cuda::new(device)?)),
            #[cfg(not(feature = "cuda"))]
            Device::Cuda(_) => bail!("the CUDA kernels are not compiled in; build with the `cuda` feature"),
            Device::Metal(_) => Ok(Self::reference(device)),
        }
    }

    /// The CPU kernels at one SIMD level.
    pub fn cpu(isa: Isa) -> Self {
        Self { device: Device::Cpu, kind: Kind::Cpu(isa), inference: None }
    }

    /// Opens an NVIDIA GPU, set up for these kernels.
    #[cfg(feature = "cuda")]
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::new(&crate::gpu::cuda::open(ordinal)?)
    }

    /// How many NVIDIA GPUs this process sees.
    #[cfg(feature = "cuda")]
    pub fn cuda_devices() -> Result<usize> {
        use candle_core::cuda::WrapErr;
        Ok(candle_core::cuda::cudarc::driver::CudaContext::device_count().w()? as usize)
    }

    /// The CUDA kernels' sources, run on the CPU. It is very slow, and only for tests.
    #[cfg(feature = "cuda-emulation")]
    pub fn emulated_cuda() -> Self {
        Self::with_driver(crate::gpu::emulator::Emulator)
    }

    #[cfg(any(feature = "cuda", feature = "cuda-emulation"))]
    fn with_driver(driver: impl crate::gpu::Driver + 'static) -> Self {
        let device = driver.device().clone();
        let gpu = Gpu { driver: std::sync::Arc::new(driver), dtype: DType::BF16 };
        Self { device, kind: Kind::Cuda(gpu), inference: None }
    }

    /// Plain candle ops, on any device.
    pub fn reference(device: &Device) -> Self {
        Self { device: device.clone(), kind: Kind::Reference, inference: None }
    }

    /// The same backend at another precision.
    pub fn with_precision(mut self, precision: Precision) -> Result<Self> {
        match (&mut self.kind, precision) {
            (Kind::Cuda(gpu), Precision::F32) => gpu.dtype = DType::F32,
            (Kind::Cuda(gpu), Precision::Bf16) => gpu.dtype = DType::BF16,
            (_, Precision::F32) => {}
            (_, Precision::Bf16) => bail!("precision bf16 needs CUDA, and the device is {self}; use f32"),
        }
        Ok(self)
    }

    /// The same backend for models that will not be trained. On the CPU their weights then stay in
    /// their memory-mapped files, so they load at once, and they may be quantised.
    pub fn for_inference(mut self, quantize: Option<Quantize>) -> Result<Self> {
        match self.kind {
            Kind::Cpu(isa) => self.inference = Some((isa, quantize)),
            _ if quantize.is_some() => bail!("int8 needs the CPU's kernels, and the device is {self}"),
            _ => {}
        }
        Ok(self)
    }

    /// How the linear layers of models on this backend are quantised.
    pub fn quantize(&self) -> Option<Quantize> {
        self.inference?.1
    }

    /// The device that holds this backend's tensors.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The dtype of the operands of matrix products and attention.
    pub fn dtype(&self) -> DType {
        match &self.kind {
            Kind::Cuda(gpu) => gpu.dtype,
            _ => DType::F32,
        }
    }

    /// Zeros for decoding to keep keys and values in. With 8-bit weights they are bf16, since reading
    /// them in f32 would be most of a step.
    pub fn cache(&self, tokens: usize, width: usize) -> Result<Tensor> {
        match (&self.kind, self.quantize()) {
            (Kind::Cpu(_), Some(Quantize::Int8)) => host::zeros::<bf16>(tokens, width),
            (Kind::Cpu(_), None) => host::zeros::<f32>(tokens, width),
            _ => Tensor::zeros((tokens, width), self.dtype(), &self.device),
        }
    }

    /// The most memory that this process has held on the device so far, in bytes, where the system
    /// tells.
    pub fn peak_memory(&self) -> Option<u64> {
        if let Kind::Cuda(gpu) = &self.kind {
            return gpu.driver.peak_memory();
        }
        let status = std::fs::read_to_string("/proc/self/status").ok().filter(|_| self.device.is_cpu())?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
    }

    /// Runs a sequence of ops. On the CPU it runs inside the thread pool, which saves waking the
    /// pool for each op.
    pub fn run<T: Send>(&self, ops: impl FnOnce() -> T + Send) -> T {
        match self.kind {
            Kind::Cpu(_) => rayon::scope(|_| ops()),
            _ => ops(),
        }
    }
}

impl std::fmt::Display for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.kind {
            Kind::Cpu(isa) => {
                let form = self.quantize().map_or("", |Quantize::Int8| ", int8");
                write!(f, "cpu ({isa}, {} threads{form})", rayon::current_num_threads())
            }
            Kind::Cuda(gpu) => write!(f, "cuda ({}, {})", gpu.driver.name(), gpu.dtype.as_str()),
            Kind::Reference if self.device.is_metal() => write!(f, "metal (reference ops)"),
            Kind::Reference if self.device.is_cuda() => write!(f, "cuda (reference ops)"),
            Kind::Reference => write!(f, "cpu (reference ops)"),
        }
    }
}
