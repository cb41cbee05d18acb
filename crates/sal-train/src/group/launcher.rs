//! A process's place in its job, as its launcher tells it.

use crate::{Result, TrainError};

/// Each launcher's variables for the job's size, this process's rank, and its rank on its machine.
/// One launcher can run inside another, so the innermost comes first.
const LAUNCHERS: [(&str, [&str; 3]); 4] = [
    ("torchrun", ["WORLD_SIZE", "RANK", "LOCAL_RANK"]),
    ("mpirun", ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"]),
    ("mpirun", ["PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID"]),
    // Not SLURM_NTASKS, which a batch script has too, though it runs only once.
    ("srun", ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"]),
];

/// A process that `mpirun`, `srun` or `torchrun` started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// Which of them.
    pub launcher: &'static str,
    /// The processes in the job.
    pub ranks: usize,
    /// This one, from 0.
    pub rank: usize,
    /// Its number on its machine, which chooses its GPU.
    pub local_rank: usize,
}

impl Launch {
    /// Reads the environment. `None` means that no launcher started this process.
    pub fn detect() -> Result<Option<Self>> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        for (launcher, names) in LAUNCHERS {
            let [Some(ranks), Some(rank), Some(local_rank)] = names.map(&variable) else { continue };
            return match [&ranks, &rank, &local_rank].map(|text| text.trim().parse().ok()) {
                [Some(ranks), Some(rank), Some(local_rank)] if rank < ranks => {
                    Ok(Some(Self { launcher, ranks, rank, local_rank }))
                }
                _ => Err(TrainError::Group(format!(
                    "{}={ranks}, {}={rank} and {}={local_rank} do not name a rank",
                    names[0], names[1], names[2]
                ))),
            };
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(environment: &str) -> Result<Option<(&'static str, usize, usize, usize)>> {
        let variable = |name: &str| {
            environment
                .split(' ')
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
                .map(String::from)
        };
        Ok(Launch::from_variables(variable)?.map(|it| (it.launcher, it.ranks, it.rank, it.local_rank)))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() -> Result<()> {
        let srun = "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_LOCALID=0";
        assert_eq!(detect(srun)?, Some(("srun", 2, 1, 0)));
        assert_eq!(
            detect(&format!("{srun} WORLD_SIZE=16 RANK=11 LOCAL_RANK=3"))?,
            Some(("torchrun", 16, 11, 3))
        );
        let mpirun = "OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_LOCAL_RANK=1";
        assert_eq!(detect(&format!("{srun} {mpirun}"))?, Some(("mpirun", 4, 3, 1)));
        assert_eq!(detect("SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_LOCALID=0")?, None);
        assert!(detect("WORLD_SIZE=2 RANK=2 LOCAL_RANK=0").is_err());
        Ok(())
    }
}
