//! One `checkpoint-N/`: a complete model, the optimiser's state and the run's place.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{Device, Tensor};
use sal_data::{DataError, read_json, write_atomic};
use sal_kernels::write_tensors;
use serde::{Deserialize, Serialize};

use super::{DRAFT_PREFIX, FORMAT_VERSION, failed, names_in, read_versioned, rename, write_json};
use crate::identity::checksum;
use crate::{Event, Optimizer, Recipe, Result, TrainError, Validation};

pub(super) const WEIGHTS: &str = "model.safetensors";
const MOMENTS: &str = "optimizer.safetensors";
const STATE: &str = "state.json";
const CHECKSUMS: &str = "checksums.json";
/// Added after the rest, since a checkpoint is saved before its step's validation.
const VALIDATION: &str = "validation.json";

/// Where a run stands.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    /// The steps done.
    pub step: u64,
    pub best: Option<Validation>,
    /// Whether `step` is still to be validated.
    pub validation_due: bool,
}

#[derive(Serialize, Deserialize)]
struct StateFile<R> {
    format_version: u32,
    #[serde(flatten)]
    state: State,
    /// The data position. The order of the examples follows from the seed.
    visits: u64,
    recipe: R,
}

pub(super) struct Checkpoint {
    pub step: u64,
    pub dir: PathBuf,
}

impl Checkpoint {
    pub fn at(run: &Path, step: u64) -> Self {
        Self { step, dir: run.join(format!("checkpoint-{step}")) }
    }

    /// A run's checkpoints, the newest first.
    pub fn all(run: &Path) -> Result<Vec<Self>> {
        let named = |name: String| {
            let found = Self::at(run, name.strip_prefix("checkpoint-")?.parse().ok()?);
            (found.dir == run.join(name)).then_some(found)
        };
        let mut all: Vec<Self> = names_in(run)?.into_iter().filter_map(named).collect();
        all.sort_by_key(|checkpoint| std::cmp::Reverse(checkpoint.step));
        Ok(all)
    }

    /// Fills a draft folder and then renames it, so that a checkpoint is there whole or not at all.
    pub fn write(
        &self,
        state: State,
        recipe: &Recipe,
        optimizer: &Optimizer,
        describe: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let draft = self.draft();
        let fill = || {
            fs::create_dir(&draft).map_err(failed("create", &draft))?;
            describe(&draft)?;
            let visits = state.step * recipe.batch_size as u64;
            write_json(
                &draft.join(STATE),
                &StateFile { format_version: FORMAT_VERSION, state, visits, recipe },
            )?;
            for (name, tensors) in [(WEIGHTS, optimizer.weights()?), (MOMENTS, optimizer.moments()?)] {
                write_atomic(draft.join(name), |out| write_tensors(out, &tensors))?;
            }
            let sum = |name: String| {
                let path = draft.join(&name);
                Ok((name, file_checksum(&path).map_err(failed("read", &path))?))
            };
            let sums: BTreeMap<String, u32> =
                names_in(&draft)?.into_iter().map(sum).collect::<Result<_>>()?;
            write_json(&draft.join(CHECKSUMS), &sums)?;
            rename(&draft, &self.dir)
        };
        fill().inspect_err(|_| drop(fs::remove_dir_all(&draft)))
    }

    /// The checksum of its weights' file, or `None` if any file is missing or changed. A file that
    /// cannot be read just now is an error, and not damage.
    pub fn verify(&self) -> Result<Option<u32>> {
        let absent =
            |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
        let sums: BTreeMap<String, u32> = match read_json(self.dir.join(CHECKSUMS)) {
            Ok(sums) => sums,
            Err(DataError::Read { path, source }) if !absent(&source) => {
                return Err(failed("read", &path)(source));
            }
            Err(_) => return Ok(None),
        };
        let present = if self.dir.is_dir() { names_in(&self.dir)? } else { Vec::new() };
        if [WEIGHTS, MOMENTS, STATE].iter().any(|name| !sums.contains_key(*name)) {
            return Ok(None);
        }
        for (name, sum) in &sums {
            let path = self.dir.join(name);
            if !present.contains(name) || file_checksum(&path).map_err(failed("read", &path))? != *sum {
                return Ok(None);
            }
        }
        Ok(sums.get(WEIGHTS).copied())
    }

    /// The run's place, and the result of this step's validation if it was finished.
    pub fn state(&self) -> Result<(State, Option<Event>)> {
        let StateFile::<serde::de::IgnoredAny> { state, .. } = read_versioned(&self.dir.join(STATE))?;
        if state.step != self.step {
            let problem = format!("it holds step {}; give it back its name", state.step);
            return Err(TrainError::Resume { dir: self.dir.clone(), problem });
        }
        // Without a result that can be read, the validation is run again.
        let result =
            read_json::<Event>(self.dir.join(VALIDATION)).ok().filter(|event| event.step() == self.step);
        let best = match result {
            Some(Event::Validated { validation, best: true }) => Some(validation),
            _ => state.best,
        };
        Ok((State { best, validation_due: state.validation_due && result.is_none(), ..state }, result))
    }

    pub fn record_validation(&self, result: Event) -> Result<()> {
        write_json(&self.dir.join(VALIDATION), &result)
    }

    /// Puts its weights and moments in place of the optimiser's.
    pub fn restore(&self, optimizer: &Optimizer) -> Result<()> {
        for (name, tensors) in [(WEIGHTS, optimizer.weights()?), (MOMENTS, optimizer.moments()?)] {
            // SAFETY: this process holds the run's lock, and nothing changes a checkpoint in place.
            let file = unsafe { MmapedSafetensors::new(self.dir.join(name))? };
            for (name, place) in tensors {
                let stored: Tensor = file.load(&name, &Device::Cpu)?.reshape(place.shape())?;
                place.flatten_all()?.slice_set(&stored.flatten_all()?.to_device(place.device())?, 0, 0)?;
            }
        }
        Ok(())
    }

    /// Takes it out of sight first, so that a kill leaves no half of it.
    pub fn remove(&self) -> Result<()> {
        rename(&self.dir, &self.draft())?;
        fs::remove_dir_all(self.draft()).map_err(failed("remove", &self.dir))
    }

    /// Frees its name for the run to use again, and deletes nothing.
    pub fn set_aside(&self) -> Result<()> {
        let mut aside = self.dir.with_added_extension("damaged");
        while aside.exists() {
            aside.add_extension("damaged");
        }
        rename(&self.dir, &aside)
    }

    fn draft(&self) -> PathBuf {
        self.dir.with_file_name(format!("{DRAFT_PREFIX}checkpoint-{}", self.step))
    }
}

pub(super) fn file_checksum(path: &Path) -> io::Result<u32> {
    checksum(|out| io::copy(&mut io::BufReader::with_capacity(1 << 18, File::open(path)?), out).map(drop))
}
