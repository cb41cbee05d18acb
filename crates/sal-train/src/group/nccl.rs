//! NVIDIA GPUs, over NCCL, on a stream beside the one that computes.

use std::ffi::{c_char, c_void};
use std::fmt::Debug;
use std::net::{TcpListener, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::cuda::CudaStorageSlice;
use candle_core::cuda::cudarc::driver::{CudaStream, DevicePtr};
use candle_core::cuda::cudarc::nccl::{result, sys};
use candle_core::{CudaDevice, Storage, Tensor};

use super::link::Link;
use super::{Engine, Launch};
use crate::{Result, TrainError};

/// torchrun's default. Its own store has this port, so the ranks meet on the next.
const MASTER_PORT: u16 = 29_500;

struct Communicator(sys::ncclComm_t);
// SAFETY: any one thread at a time may use a communicator, and it is kept behind a lock.
unsafe impl Send for Communicator {}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: it is live, and not used again. This also ends its kernels that wait for a lost rank.
        let _ = unsafe { result::comm_abort(self.0) };
    }
}

/// `None` once a rank is lost.
type Shared = Arc<Mutex<Option<Communicator>>>;

fn lock(shared: &Shared) -> MutexGuard<'_, Option<Communicator>> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn failed<E: Debug>(what: &str) -> impl FnOnce(E) -> TrainError {
    move |error| TrainError::Group(format!("{what}: {error:?}"))
}

pub(super) struct Nccl {
    communicator: Shared,
    link: Link,
    compute: Arc<CudaStream>,
    exchange: Arc<CudaStream>,
}

impl Nccl {
    pub fn join(Launch { rank, ranks, .. }: Launch, device: &CudaDevice) -> Result<Self> {
        let (communicator, compute) = (Shared::default(), device.cuda_stream());
        let watched = communicator.clone();
        let link = meet(rank, ranks, move || drop(lock(&watched).take()))?;

        // This also binds the GPU to this thread, which is how NCCL learns of it.
        let exchange = compute.fork().map_err(failed("cannot create a CUDA stream"))?;
        let mut id = result::get_uniqueid().map_err(failed("cannot start NCCL"))?;
        let all = link.gather(&id.internal.map(|byte| byte as u8)).map_err(failed("cannot start NCCL"))?;
        id.internal.iter_mut().zip(&all[0]).for_each(|(place, &byte)| *place = byte as c_char);
        let mut raw = std::ptr::null_mut();
        // SAFETY: `raw` is a place for the result, and every rank calls this with rank 0's id.
        unsafe { result::comm_init_rank(&mut raw, ranks as i32, id, rank as i32) }
            .map_err(failed("cannot start NCCL; each rank needs a GPU of its own"))?;
        *lock(&communicator) = Some(Communicator(raw));
        Ok(Self { communicator, link, compute, exchange })
    }
}

/// Connects the ranks at `MASTER_ADDR`, or on this machine if that is not set.
fn meet(rank: usize, ranks: usize, on_loss: impl Fn() + Send + Sync + 'static) -> Result<Link> {
    let host = std::env::var("MASTER_ADDR").unwrap_or_else(|_| "127.0.0.1".into());
    let port = std::env::var("MASTER_PORT").map_or(Ok(MASTER_PORT), |port| port.parse());
    let port = port.map_err(failed("MASTER_PORT is not a port"))?.wrapping_add(1);
    let linked = match rank {
        0 => {
            // A machine's own name may resolve to a loopback address that other machines cannot reach.
            let local = ranks == 1 || ["127.0.0.1", "localhost", "::1"].contains(&host.as_str());
            let is_v6 =
                (host.as_str(), port).to_socket_addrs().is_ok_and(|mut all| all.all(|one| one.is_ipv6()));
            let on = [["0.0.0.0", "::"], ["127.0.0.1", "::1"]][usize::from(local)][usize::from(is_v6)];
            TcpListener::bind((on, port)).and_then(|listener| Link::accept(listener, ranks, on_loss))
        }
        _ => Link::connect((host.as_str(), port), rank, ranks, on_loss),
    };
    linked.map_err(|error| {
        TrainError::Group(format!(
            "cannot meet at {host}:{port} ({error}); check MASTER_ADDR and MASTER_PORT"
        ))
    })
}

impl Engine for Nccl {
    fn start_sum(&self, tensor: &Tensor) -> Result<()> {
        let (storage, layout) = tensor.storage_and_layout();
        let (Storage::Cuda(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets()) else {
            return Err(TrainError::Group("NCCL sums only contiguous tensors on the GPU".into()));
        };
        let CudaStorageSlice::F32(values) = &storage.slice else {
            return Err(TrainError::Group("NCCL sums only f32 tensors".into()));
        };
        let address = (values.device_ptr(&self.compute).0 + (start * size_of::<f32>()) as u64) as *mut c_void;
        self.exchange.join(&self.compute).map_err(failed("cannot order CUDA streams"))?;
        let communicator = lock(&self.communicator);
        let Some(Communicator(raw)) = &*communicator else { return Err(TrainError::RankLost) };
        let (float, sum) = (sys::ncclDataType_t::ncclFloat32, sys::ncclRedOp_t::ncclSum);
        // SAFETY: the values are the tensor's, which the caller keeps and leaves alone until `wait`.
        unsafe {
            result::all_reduce(
                address,
                address,
                end - start,
                float,
                sum,
                *raw,
                self.exchange.cu_stream().cast(),
            )
        }
        .map(drop)
        .map_err(failed("NCCL cannot sum the gradients"))
    }

    fn wait(&self) -> Result<()> {
        self.compute.join(&self.exchange).map_err(failed("cannot order CUDA streams"))
    }

    fn gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.link.gather(bytes).map_err(|_| TrainError::RankLost)
    }

    fn leave(&self) {
        let _ = self.exchange.synchronize();
        self.link.leave();
        lock(&self.communicator).take();
    }
}
