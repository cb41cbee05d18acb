//! A model's files, from a folder or the Hugging Face Hub.

#[cfg(feature = "hub")]
mod hub;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::{DataError, Result, read_json};

/// In order of preference.
const WEIGHTS: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

/// Finds a model's files by name, downloading those of a hub model as they are asked for.
///
/// ```no_run
/// let model = sal_data::ModelFiles::open("google-t5/t5-small")?;
/// let (config, weights) = (model.file("config.json")?, model.weights()?);
/// # Ok::<(), sal_data::DataError>(())
/// ```
#[derive(Debug, Clone)]
pub struct ModelFiles {
    name: String,
    source: Source,
}

#[derive(Debug, Clone)]
enum Source {
    Folder(PathBuf),
    #[cfg(feature = "hub")]
    Hub(hub::Snapshot),
}

impl ModelFiles {
    /// Opens a folder or, if there is none of that name, a hub id (`name` or `owner/name`).
    ///
    /// Hub ids need the `hub` feature. The cache is the one that Python's libraries use, under `HF_HOME`, and
    /// a cached model opens without the network. `HF_TOKEN`, `HF_ENDPOINT` and `HF_HUB_OFFLINE` apply. A name
    /// that looks like a path (`./x`, `/x`, `a/b/c`) is never sent to the hub.
    pub fn open(id_or_dir: &str) -> Result<Self> {
        let path = Path::new(id_or_dir);
        if path.exists() || !is_hub_id(id_or_dir) {
            return Self::open_dir(path);
        }
        Ok(Self { name: id_or_dir.to_owned(), source: hub_source(id_or_dir)? })
    }

    /// Opens a folder, and never the hub.
    pub fn open_dir(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        let name = dir.display().to_string();
        if dir.is_dir() {
            return Ok(Self { name, source: Source::Folder(dir.into()) });
        }
        let reason = if dir.exists() { "that is a file; give its folder" } else { "there is no such folder" };
        Err(DataError::UnknownModel { name, reason })
    }

    /// The id or folder, as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The local path of a file that the model must have.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        match self.find(name)? {
            Lookup::Found(path) => Ok(path),
            lookup => Err(self.missing(&lookup, name)),
        }
    }

    /// The local path of a file, or `None` if the model has none. Offline, an uncached file is `None`.
    pub fn optional(&self, name: &str) -> Result<Option<PathBuf>> {
        Ok(match self.find(name)? {
            Lookup::Found(path) => Some(path),
            Lookup::Absent | Lookup::NotCached => None,
        })
    }

    /// `model.safetensors`, or else the shards that `model.safetensors.index.json` lists, sorted by name.
    ///
    /// A model with neither gives `pytorch_model.bin`, or the shards of `pytorch_model.bin.index.json`.
    pub fn weights(&self) -> Result<Vec<PathBuf>> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with `weight_map`")]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }
        let (name, path) = self.first_of(&WEIGHTS)?;
        if !name.ends_with(".index.json") {
            return Ok(vec![path]);
        }
        let shards: BTreeSet<String> = read_json::<Index>(&path)?.weight_map.into_values().collect();
        if shards.is_empty() {
            return Err(DataError::Empty { path, what: "weights" });
        }
        shards.iter().map(|shard| self.file(shard)).collect()
    }

    /// The first of `names` that the model has, and its path. Later ones are not downloaded.
    pub(crate) fn first_of<'a>(&self, names: &[&'a str]) -> Result<(&'a str, PathBuf)> {
        let mut missing = Lookup::Absent;
        for name in names {
            match self.find(name)? {
                Lookup::Found(path) => return Ok((name, path)),
                Lookup::NotCached => missing = Lookup::NotCached,
                Lookup::Absent => {}
            }
        }
        Err(self.missing(&missing, &names.join(" or ")))
    }

    fn find(&self, name: &str) -> Result<Lookup> {
        if !stays_inside(name) {
            return Err(DataError::OutsideModel { model: self.name.clone(), file: name.to_owned() });
        }
        match &self.source {
            Source::Folder(dir) => {
                let path = dir.join(name);
                match path.try_exists() {
                    Ok(true) => Ok(Lookup::Found(path)),
                    Ok(false) => Ok(Lookup::Absent),
                    Err(source) => Err(DataError::Read { path, source }),
                }
            }
            #[cfg(feature = "hub")]
            Source::Hub(snapshot) => snapshot.find(name),
        }
    }

    fn missing(&self, lookup: &Lookup, file: &str) -> DataError {
        let (model, file) = (self.name.clone(), file.to_owned());
        match lookup {
            Lookup::NotCached => DataError::NotCached { model, file },
            _ => DataError::MissingModelFile { model, file },
        }
    }
}

#[derive(Debug, PartialEq)]
enum Lookup {
    Found(PathBuf),
    Absent,
    /// Only the hub could tell, and it may not be asked.
    #[cfg_attr(not(feature = "hub"), allow(dead_code))]
    NotCached,
}

#[cfg(feature = "hub")]
fn hub_source(id: &str) -> Result<Source> {
    hub::Repo::from_env(id).snapshot().map(Source::Hub)
}

#[cfg(not(feature = "hub"))]
fn hub_source(id: &str) -> Result<Source> {
    let reason = "there is no such folder, and this build lacks the `hub` feature that downloads models";
    Err(DataError::UnknownModel { name: id.to_owned(), reason })
}

/// The hub's own rule for names. It also keeps an id from leaving the cache, whose folders join the two
/// parts with `--`.
fn is_hub_id(name: &str) -> bool {
    let valid = |part: &str| {
        (1..=96).contains(&part.len())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
            && !part.starts_with(['-', '.'])
            && !part.ends_with(['-', '.'])
            && !part.contains("--")
            && !part.contains("..")
    };
    name.splitn(2, '/').all(valid)
}

/// Judged by the name alone, because the files of a hub snapshot are links to a folder beside it.
pub(crate) fn stays_inside(name: &str) -> bool {
    !name.is_empty()
        && !name.contains('\\')
        && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_not_hub_ids() {
        for id in ["t5-small", "google-t5/t5-small", "google/t5-v1_1-base", "timm/resnet18.a1_in1k"] {
            assert!(is_hub_id(id), "{id}");
        }
        for path in ["", ".", "./x", "../x", "/x", "x/", "a/b/c", "~/x", r"C:\x", "my model", "a--b", "a/.."]
        {
            assert!(!is_hub_id(path), "{path}");
        }
    }
}
