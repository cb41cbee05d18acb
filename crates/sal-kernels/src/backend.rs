//! The choice between an op's fused kernel and its reference.

use candle_core::{Device, Result};

use crate::Isa;

/// Where and how ops run.
#[derive(Clone, Debug)]
pub struct Backend {
    device: Device,
    pub(crate) kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Cpu(Isa),
    Reference,
}

impl Backend {
    /// The fastest kernels that this build has for `device`.
    pub fn new(device: &Device) -> Result<Self> {
        Ok(match device {
            Device::Cpu => Self::cpu(Isa::best()),
            _ => Self::reference(device),
        })
    }

    /// The CPU kernels at one SIMD level.
    pub fn cpu(isa: Isa) -> Self {
        Self { device: Device::Cpu, kind: Kind::Cpu(isa) }
    }

    /// Plain candle ops, on any device.
    pub fn reference(device: &Device) -> Self {
        Self { device: device.clone(), kind: Kind::Reference }
    }

    /// The device that holds this backend's tensors.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The most memory that this process has held on the device so far, in bytes, where the system
    /// tells.
    pub fn peak_memory(&self) -> Option<u64> {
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
            Kind::Cpu(isa) => write!(f, "cpu ({isa}, {} threads)", rayon::current_num_threads()),
            Kind::Reference if self.device.is_metal() => write!(f, "metal (reference ops)"),
            Kind::Reference if self.device.is_cuda() => write!(f, "cuda (reference ops)"),
            Kind::Reference => write!(f, "cpu (reference ops)"),
        }
    }
}
