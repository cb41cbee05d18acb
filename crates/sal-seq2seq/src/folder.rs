//! A trained model's folder: transformers' files, and `sal.json` with the task and its settings.

use std::path::Path;

use candle_core::Tensor;
use sal_data::{ModelFiles, Tokenizer, check_writable, read_json, write_atomic};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::{Error, Model, Result};

const MANIFEST: &str = "sal.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest<T> {
    format_version: u32,
    task: String,
    settings: T,
}

/// The settings that a model was trained with, or `None` if it was not trained for `task`.
pub fn settings<T: DeserializeOwned>(files: &ModelFiles, task: &str) -> Result<Option<T>> {
    let Some(path) = files.optional(MANIFEST)? else { return Ok(None) };
    let head: Manifest<IgnoredAny> = read_json(&path)?;
    if head.format_version > FORMAT_VERSION {
        return Err(Error::Format { path, found: head.format_version, known: FORMAT_VERSION });
    }
    Ok((head.task == task)
        .then(|| read_json::<Manifest<T>>(&path))
        .transpose()?
        .map(|manifest| manifest.settings))
}

/// Writes a complete model to `dir`, creating it if need be. Each file is replaced whole, and all
/// the weights, `extra` included, are in one, written last.
pub fn save(
    dir: &Path,
    task: &str,
    settings: &impl Serialize,
    model: &Model,
    tokenizer: &Tokenizer,
    extra: Vec<(String, Tensor)>,
) -> Result<()> {
    create(dir)?;
    let manifest = Manifest { format_version: FORMAT_VERSION, task: task.into(), settings };
    write_atomic(dir.join(MANIFEST), |out| Ok(serde_json::to_writer_pretty(out, &manifest)?))?;
    tokenizer.save(dir)?;
    model.save(dir, extra)
}

/// Makes sure that `dir` is an empty folder that can be written to.
pub fn claim(dir: &Path) -> Result<()> {
    create(dir)?;
    if dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::FolderInUse(dir.into()));
    }
    Ok(check_writable(dir.join(MANIFEST))?)
}

fn create(dir: &Path) -> Result<()> {
    std::fs::create_dir_all(dir).map_err(|source| Error::Folder { path: dir.into(), source })
}
