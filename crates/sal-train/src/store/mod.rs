//! What a run keeps on disk. Only rank 0 touches it.

mod checkpoint;
mod folder;
mod log;
mod tensorboard;

use std::fs::File;
use std::io;
use std::path::Path;

pub(crate) use checkpoint::State;
pub(crate) use folder::RunFolder;
pub use log::{LOG_FILE, read_log};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Result, TrainError};

/// Of `run.json` and of checkpoints.
const FORMAT_VERSION: u32 = 1;
/// What the name of anything unfinished starts with. `write_atomic`'s drafts do too.
const DRAFT_PREFIX: &str = ".sal-";

/// Names the file and the action in an I/O error.
fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> TrainError {
    move |source| TrainError::File { action, path: path.into(), source }
}

/// Reads a JSON file, unless a later release wrote it.
fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Head {
        format_version: u32,
    }
    match sal_data::read_json::<Head>(path)?.format_version {
        ..=FORMAT_VERSION => Ok(sal_data::read_json(path)?),
        found => Err(TrainError::Format { path: path.into(), found, known: FORMAT_VERSION }),
    }
}

fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    Ok(sal_data::write_atomic(path, |out| Ok(serde_json::to_writer_pretty(out, value)?))?)
}

/// The names in a folder.
fn names_in(dir: &Path) -> Result<Vec<String>> {
    let names = |entries: std::fs::ReadDir| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    };
    dir.read_dir().and_then(names).map_err(failed("list", dir))
}

/// Renames, so that it survives a power cut where the system can sync a folder.
fn rename(from: &Path, to: &Path) -> Result<()> {
    std::fs::rename(from, to).map_err(failed("write", to))?;
    let _ = to.parent().map(|parent| File::open(parent).and_then(|parent| parent.sync_all()));
    Ok(())
}
