//! Data parallelism: the processes that share each step, and how they talk.

mod buckets;
mod launcher;
#[cfg(any(feature = "nccl", test))]
mod link;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "nccl")]
mod nccl;

use std::sync::Arc;

use candle_core::Tensor;
use sal_kernels::Backend;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::launcher::Launch;
use crate::{Result, TrainError};

/// A library that connects the ranks. Every rank makes the same calls in the same order.
pub trait Engine: Send + Sync {
    /// Starts to replace a contiguous f32 tensor by its sum over the ranks, once the work queued on
    /// its device is done. Nothing may use the tensor before [`wait`](Self::wait).
    fn start_sum(&self, tensor: &Tensor) -> Result<()>;

    /// Makes later work on the device wait for the sums that were started.
    fn wait(&self) -> Result<()> {
        Ok(())
    }

    /// Every rank's bytes, in order of rank. It fails if a rank has been lost.
    fn gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Leaves the job in good order. If a process ends without this, the others must fail.
    fn leave(&self) {}
}

/// The processes that train one model together. The default is this process alone.
#[derive(Clone)]
pub struct Group {
    rank: usize,
    ranks: usize,
    engine: Option<Arc<dyn Engine>>,
}

impl Default for Group {
    fn default() -> Self {
        Self { rank: 0, ranks: 1, engine: None }
    }
}

impl Group {
    /// Joins a launcher's job: with NCCL if `backend` is a CUDA device, and with MPI if it is the CPU.
    /// A process can join once.
    pub fn join(launch: Launch, backend: &Backend) -> Result<Self> {
        let Launch { launcher, ranks, .. } = launch;
        let fix = match backend.device() {
            #[cfg(feature = "nccl")]
            candle_core::Device::Cuda(device) => {
                return Self::new(launch.rank, ranks, nccl::Nccl::join(launch, device)?);
            }
            _ if ranks == 1 => return Ok(Self::default()),
            device if device.is_cuda() => "build with `--features nccl`",
            device if device.is_metal() => "Metal trains in one process only",
            _ if launcher == "torchrun" => "CPUs train over MPI, so start them with mpirun or srun",
            #[cfg(feature = "mpi")]
            _ => return Self::new(launch.rank, ranks, mpi::Mpi::join(launch)?),
            #[cfg(not(feature = "mpi"))]
            _ => "build with `--features mpi`",
        };
        Err(TrainError::Group(format!("{launcher} started {ranks} ranks on {backend}; {fix}")))
    }

    /// Rank `rank` of `ranks`, over an engine of your own.
    pub fn new(rank: usize, ranks: usize, engine: impl Engine + 'static) -> Result<Self> {
        if rank >= ranks {
            return Err(TrainError::Group(format!("there is no rank {rank} among {ranks}")));
        }
        Ok(Self { rank, ranks, engine: Some(Arc::new(engine)) })
    }

    /// This process's number, from 0. Rank 0 alone writes files and reports events.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of processes.
    pub fn ranks(&self) -> usize {
        self.ranks
    }

    /// Call it on every rank when all their runs have ended well or been stopped. A process that
    /// exits without it takes the job down, which is right after an error.
    pub fn leave(self) {
        self.engine.iter().for_each(|engine| engine.leave());
    }

    /// Every rank's value, in order of rank. No rank goes on before all have got here.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<Vec<T>> {
        let Some(engine) = &self.engine else { return Ok(vec![value]) };
        let garbled = |error| TrainError::Group(format!("a rank's message is garbled: {error}"));
        let all = engine.gather(&serde_json::to_vec(&value).map_err(garbled)?)?;
        all.iter().map(|bytes| serde_json::from_slice(bytes).map_err(garbled)).collect()
    }

    /// Gives every rank the values that rank 0 has.
    pub(crate) fn broadcast<'a>(&self, tensors: impl Iterator<Item = &'a Tensor>) -> Result<()> {
        let Some(engine) = &self.engine else { return Ok(()) };
        for tensor in tensors {
            if self.rank > 0 {
                // Adding minus zero changes no number, not even a zero's sign.
                tensor.const_set((-0f32).into())?;
            }
            engine.start_sum(tensor)?;
        }
        engine.wait()
    }
}

impl std::fmt::Debug for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.ranks)
    }
}
