//! CPUs, over MPI. When a process ends without leaving, MPI's launcher ends the others.

use std::mem::ManuallyDrop;
use std::sync::{Mutex, PoisonError};

use candle_core::{CpuStorage, InplaceOp1, Layout, Tensor, bail};
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

use super::{Engine, Launch};
use crate::{Result, TrainError};

/// The values in one message. It bounds the copy that a sum needs, and MPI counts in `i32`.
const MESSAGE: usize = 1 << 20;

/// The lock lets one thread at a time call MPI. Finalising waits for every rank, so a process that
/// fails must not do it.
pub(super) struct Mpi(Mutex<Option<ManuallyDrop<Universe>>>);

impl Mpi {
    pub fn join(Launch { launcher, rank, ranks, .. }: Launch) -> Result<Self> {
        let refuse = |problem: String| Err(TrainError::Group(problem));
        let Some((universe, threading)) = mpi::initialize_with_threading(mpi::Threading::Serialized) else {
            return refuse("MPI is already in use in this process".into());
        };
        let universe = ManuallyDrop::new(universe);
        if threading < mpi::Threading::Serialized {
            return refuse("this MPI library cannot be called from more than one thread".into());
        }
        let found = (universe.world().rank() as usize, universe.world().size() as usize);
        if found != (rank, ranks) {
            return refuse(format!(
                "{launcher} started rank {rank} of {ranks}, but MPI sees rank {} of {}; use the mpirun of the \
                 library that sal was built with, or `srun --mpi=pmix`",
                found.0, found.1
            ));
        }
        Ok(Self(Mutex::new(Some(universe))))
    }

    fn with<T>(&self, call: impl FnOnce(SimpleCommunicator) -> Result<T>) -> Result<T> {
        match &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(universe) => call(universe.world()),
            None => Err(TrainError::Group("this process has left its job".into())),
        }
    }
}

struct Sum(SimpleCommunicator);

impl InplaceOp1 for Sum {
    fn name(&self) -> &'static str {
        "mpi-sum"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> candle_core::Result<()> {
        let (CpuStorage::F32(values), Some((start, end))) = (storage, layout.contiguous_offsets()) else {
            bail!("MPI sums only contiguous f32 tensors")
        };
        let mut own = Vec::new();
        for part in values[start..end].chunks_mut(MESSAGE) {
            part.clone_into(&mut own);
            self.0.all_reduce_into(&own[..], part, SystemOperation::sum());
        }
        Ok(())
    }
}

impl Engine for Mpi {
    fn start_sum(&self, tensor: &Tensor) -> Result<()> {
        self.with(|world| Ok(tensor.inplace_op1(&Sum(world))?))
    }

    fn gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.with(|world| {
            let mut lengths = vec![0u64; world.size() as usize];
            world.all_gather_into(&(bytes.len() as u64), &mut lengths[..]);
            let Ok(total) = i32::try_from(lengths.iter().sum::<u64>()) else {
                return Err(TrainError::Group("the ranks' outputs are over MPI's limit of 2 GiB".into()));
            };
            let counts: Vec<i32> = lengths.iter().map(|&length| length as i32).collect();
            let starts: Vec<i32> =
                counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
            let mut all = vec![0u8; total as usize];
            world.all_gather_varcount_into(
                bytes,
                &mut PartitionMut::new(&mut all[..], &counts[..], &starts[..]),
            );
            Ok(starts
                .iter()
                .zip(&counts)
                .map(|(&start, &count)| all[start as usize..][..count as usize].to_vec())
                .collect())
        })
    }

    fn leave(&self) {
        drop(self.0.lock().unwrap_or_else(PoisonError::into_inner).take().map(ManuallyDrop::into_inner));
    }
}
