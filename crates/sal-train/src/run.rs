//! Where a run is kept, and who takes part in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::Group;

/// The circumstances of a run. A path converts to a new run there, by this process alone.
#[derive(Clone, Debug)]
pub struct Run {
    /// The run's folder. A new run needs it absent or empty.
    pub out: PathBuf,
    /// Whether to go on with the run in `out`, if there is one.
    pub resume: bool,
    /// The processes that share each step.
    pub group: Group,
    /// Set it on any rank, from a signal handler for instance, and the run saves a checkpoint and
    /// ends with [`TrainError::Stopped`](crate::TrainError::Stopped).
    pub stop: Arc<AtomicBool>,
}

impl<P: AsRef<Path>> From<P> for Run {
    fn from(out: P) -> Self {
        Self { out: out.as_ref().into(), resume: false, group: Group::default(), stop: Arc::default() }
    }
}
