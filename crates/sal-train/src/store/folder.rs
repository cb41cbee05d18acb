//! A run's folder: the best model, its checkpoints and its logs.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use sal_data::write_atomic;
use sal_kernels::write_tensors;
use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, State, WEIGHTS, file_checksum};
use super::log::Log;
use super::{DRAFT_PREFIX, FORMAT_VERSION, failed, names_in, read_versioned, write_json};
use crate::identity::checksum;
use crate::{Event, Identity, Optimizer, Recipe, Result, Run, TrainError};

const LOCK: &str = ".lock";
const RUN: &str = "run.json";

/// Written once, when a run starts.
#[derive(Serialize, Deserialize)]
struct RunFile {
    format_version: u32,
    starting_weights_crc32c: u32,
    #[serde(flatten)]
    identity: Identity,
}

/// Writes all of a model but its weights to a folder.
type Describe<'a> = &'a dyn Fn(&Path) -> Result<()>;

/// A folder that this process has to itself.
pub(crate) struct RunFolder {
    dir: PathBuf,
    log: Log,
    /// The system frees it however the process ends.
    _lock: File,
}

impl RunFolder {
    /// Starts a run, or puts the newest whole checkpoint in `optimizer`. A refusal changes nothing.
    pub fn open(
        run: &Run,
        identity: Identity,
        optimizer: &Optimizer,
        describe: Describe,
        report: &mut dyn FnMut(Event),
    ) -> Result<(Self, State)> {
        let dir = &run.out;
        fs::create_dir_all(dir).map_err(failed("create", dir))?;
        let is_new = || -> Result<bool> {
            let is_new = names_in(dir)?.iter().all(|name| name == LOCK || name.starts_with(DRAFT_PREFIX));
            if !is_new && !dir.join(RUN).exists() {
                Err(TrainError::NotEmpty(dir.clone()))
            } else {
                Ok(is_new)
            }
        };
        // Asked before the lock too, so that no lock file is left in someone else's folder.
        is_new()?;
        let lock = lock(dir)?;
        let weights = optimizer.weights()?;
        let starting = checksum(|out| write_tensors(out, &weights)).map_err(failed("start a run in", dir))?;
        let ours = RunFile { format_version: FORMAT_VERSION, starting_weights_crc32c: starting, identity };

        let (state, validation) = match is_new()? {
            true => write_json(&dir.join(RUN), &ours).map(|()| (State::default(), None))?,
            false if run.resume => resume(dir, &ours, optimizer, report)?,
            false => return Err(TrainError::EarlierRun(dir.clone())),
        };
        for path in
            names_in(dir)?.iter().filter(|name| name.starts_with(DRAFT_PREFIX)).map(|name| dir.join(name))
        {
            let removed = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
            removed.map_err(failed("remove", &path))?;
        }
        let folder = Self { dir: dir.clone(), log: Log::open(dir, state.step, validation)?, _lock: lock };

        // A kill may have come between finding the best model and copying it.
        if let Some(best) = state.best {
            let whole = Checkpoint::at(dir, best.step).verify()?;
            if whole.is_some() && whole != file_checksum(&dir.join(WEIGHTS)).ok() {
                folder.publish(best.step, describe)?;
            }
        }
        Ok((folder, State { best: state.best.filter(|_| dir.join(WEIGHTS).exists()), ..state }))
    }

    pub fn log(&mut self, event: Event) -> Result<()> {
        self.log.append(event)
    }

    pub fn save(
        &mut self,
        state: State,
        recipe: &Recipe,
        optimizer: &Optimizer,
        describe: Describe,
    ) -> Result<()> {
        // A checkpoint must not outlive the record of its steps.
        self.log.sync()?;
        Checkpoint::at(&self.dir, state.step).write(state, recipe, optimizer, describe)
    }

    /// Keeps the result of validating a checkpoint, and makes it the folder's model if it is the best.
    pub fn validated(&mut self, result: Event, describe: Describe) -> Result<()> {
        Checkpoint::at(&self.dir, result.step()).record_validation(result)?;
        if let Event::Validated { validation, best: true } = result {
            self.publish(validation.step, describe)?;
        }
        self.log(result)
    }

    /// Removes all checkpoints but the `newest` and the best.
    pub fn prune(&self, state: State, newest: usize) -> Result<()> {
        let older = Checkpoint::all(&self.dir)?.into_iter().skip(newest);
        older
            .filter(|old| state.best.is_none_or(|best| best.step != old.step))
            .try_for_each(|old| old.remove())
    }

    fn publish(&self, step: u64, describe: Describe) -> Result<()> {
        describe(&self.dir)?;
        let source = Checkpoint::at(&self.dir, step).dir.join(WEIGHTS);
        Ok(write_atomic(self.dir.join(WEIGHTS), |out| {
            io::copy(&mut io::BufReader::with_capacity(1 << 20, File::open(source)?), out).map(drop)
        })?)
    }
}

fn lock(dir: &Path) -> Result<File> {
    let path = dir.join(LOCK);
    let file = File::options().create(true).append(true).open(&path).map_err(failed("write", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(TrainError::InUse(dir.into())),
        Err(TryLockError::Error(source)) => Err(failed("lock", &path)(source)),
    }
}

fn resume(
    dir: &Path,
    ours: &RunFile,
    optimizer: &Optimizer,
    report: &mut dyn FnMut(Event),
) -> Result<(State, Option<Event>)> {
    let refuse = |problem: String| Err(TrainError::Resume { dir: dir.into(), problem });
    let earlier: RunFile = read_versioned(&dir.join(RUN))?;
    let changes = ours.identity.changes_from(&earlier.identity);
    if !changes.is_empty() {
        return refuse(changes.join("; "));
    }

    let (mut damaged, mut whole) = (Vec::new(), None);
    for checkpoint in Checkpoint::all(dir)? {
        if let Some(weights) = checkpoint.verify()? {
            whole = Some((checkpoint, weights));
            break;
        }
        damaged.push(checkpoint);
    }
    // The checkpoint itself may stand in for a starting model that is gone.
    let starts = [Some(earlier.starting_weights_crc32c), whole.as_ref().map(|(_, weights)| *weights)];
    if !starts.contains(&Some(ours.starting_weights_crc32c)) {
        return refuse(
            "the starting model's weights changed; give the same model, or the newest checkpoint".into(),
        );
    }
    let Some((checkpoint, _)) = whole else {
        return match damaged.first() {
            Some(newest) => {
                refuse(format!("checkpoint-{} is damaged, and no older one is whole", newest.step))
            }
            None if dir.join(WEIGHTS).exists() => refuse("it has a model, but no checkpoint".into()),
            None => Ok((State::default(), None)),
        };
    };
    let found = checkpoint.state()?;
    checkpoint.restore(optimizer)?;
    for checkpoint in damaged {
        checkpoint.set_aside()?;
        report(Event::Skipped { step: checkpoint.step });
    }
    report(Event::Resumed { step: checkpoint.step });
    Ok(found)
}
