//! What the training commands share.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use sal_cli::Progress;
use sal_kernels::Backend;
use sal_train::{Event, Group, Launch, Recipe, Run, TrainError, Validation};
use signal_hook::{consts, flag};

use super::Common;

#[derive(clap::Args)]
pub struct RunOptions {
    /// A new or empty folder for the model, its checkpoints and its logs.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Go on from the newest whole checkpoint in --out, or start if there is no run there yet.
    #[arg(long)]
    resume: bool,
    /// Optimiser steps; warm-up and milestones scale with them.
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Examples in each step, over all ranks.
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
    /// The learning rate.
    #[arg(long, value_name = "X")]
    lr: Option<f64>,
}

impl RunOptions {
    /// Flags win over `--config` and `--set`.
    pub fn apply(&self, common: &Common, recipe: &mut Recipe) {
        recipe.steps = self.steps.unwrap_or(recipe.steps);
        recipe.batch_size = self.batch_size.unwrap_or(recipe.batch_size);
        recipe.learning_rate = self.lr.unwrap_or(recipe.learning_rate);
        recipe.seed = common.seed.unwrap_or(recipe.seed);
    }

    /// Opens this process's device, and joins the launcher's job if there is one.
    pub fn join(&self, common: &Common) -> Result<(Backend, Job)> {
        let launch = Launch::detect()?;
        let backend = common.device.open_for(launch)?;
        let group = launch.map_or_else(|| Ok(Group::default()), |launch| Group::join(launch, &backend))?;
        Ok((backend, Job(Run { resume: self.resume, group, ..Run::from(&self.out) })))
    }
}

/// This process's part in a run.
pub struct Job(Run);

impl Job {
    /// Runs `train`, with progress and the result from rank 0. `sets` describes the training and the
    /// validation data, and `measure` names the score.
    pub fn run(
        self,
        steps: u64,
        sets: [impl std::fmt::Display; 2],
        measure: &str,
        train: impl FnOnce(Run, &mut dyn FnMut(Event)) -> Result<Validation>,
    ) -> Result<()> {
        let (Run { out, group, .. }, leads) = (self.0.clone(), self.0.group.rank() == 0);
        if leads {
            eprintln!("train: {}\nval: {}", sets[0], sets[1]);
        }
        self.stop_on_signals()?;
        let mut progress = None;
        let mut show = |event| progress.get_or_insert_with(|| Progress::new("train", steps)).show(event);
        let result = train(self.0, &mut show);
        drop(progress);
        if result.as_ref().map_or_else(is_stop, |_| true) {
            group.leave();
        }
        let Validation { step, score } = result?;
        if leads {
            writeln!(stdout(), "{measure} {score:.2} at step {step}; the model is in {}", out.display())?;
        }
        Ok(())
    }

    fn stop_on_signals(&self) -> Result<()> {
        // A second Ctrl-C does not wait for the checkpoint. A launcher may pass on one Ctrl-C twice.
        if self.0.group.ranks() == 1 {
            flag::register_conditional_default(consts::SIGINT, self.0.stop.clone())?;
        }
        // Launchers kill soon after SIGTERM, but only pass on SIGUSR1.
        let signals = [
            consts::SIGINT,
            consts::SIGTERM,
            #[cfg(unix)]
            consts::SIGUSR1,
        ];
        Ok(signals
            .into_iter()
            .try_for_each(|signal| flag::register(signal, self.0.stop.clone()).map(drop))?)
    }
}

fn is_stop(error: &anyhow::Error) -> bool {
    let stopped = |error: &TrainError| matches!(error, TrainError::Stopped { .. });
    matches!(error.downcast_ref(), Some(sal_vqa::VqaError::Train(error)) if stopped(error))
        || matches!(error.downcast_ref(), Some(sal_caption::CaptionError::Train(error)) if stopped(error))
}
