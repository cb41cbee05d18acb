//! A training run, and its section: headline figures and curves.

use std::path::PathBuf;

use serde::Serialize;

use crate::chart::{Chart, Series};
use crate::view::{Tile, counted, grouped, rounded};
use crate::{Bias, ReportError, Result};

/// The final loss is the mean over one in this many of the steps.
const FINAL_SHARE: usize = 50;

/// What a run logged and learned.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// Its folder. Errors give the whole path, and the page only its last part.
    pub folder: PathBuf,
    /// The optimiser's steps, in order.
    pub steps: Vec<Step>,
    /// The validations, in order.
    pub validations: Vec<Validation>,
    /// The SCP bias of the saved model, if it has one.
    pub bias: Option<Bias>,
}

/// One step of the optimiser.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    /// Its number, from 1.
    pub step: u64,
    /// The batch's loss.
    pub loss: f64,
    /// The learning rate.
    pub rate: f64,
    /// The gradient's norm before clipping.
    pub gradient_norm: f64,
    /// The speed of training.
    pub tokens_per_second: f64,
}

/// One validation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validation {
    /// The step that it followed.
    pub step: u64,
    /// The task's score, or `None` if the outputs had collapsed.
    pub score: Option<f64>,
    /// Whether the model was saved, as the best so far.
    pub best: bool,
}

#[derive(Serialize)]
pub(crate) struct Training {
    tiles: Vec<Tile>,
    /// The loss, and the score once there is one.
    main: Vec<Chart>,
    others: Vec<Chart>,
    /// How many validations found that the outputs had collapsed.
    collapsed: Option<String>,
}

impl Training {
    /// `None` if the run has logged no step.
    pub fn new(run: &Run) -> Result<Option<Self>> {
        let Run { steps, validations, .. } = run;
        let Some(last_step) = steps.iter().map(|each| each.step).max() else { return Ok(None) };
        let last_step = validations.iter().map(|each| each.step).fold(last_step, u64::max);
        let logged = |what, value: fn(&Step) -> f64| {
            run.finite(what, steps.iter().map(|each| (each.step, value(each))).collect())
        };
        let losses = logged("loss", |each| each.loss)?;
        let rates = logged("learning rate", |each| each.rate)?;
        let norms = logged("gradient norm", |each| each.gradient_norm)?;
        let mut speeds = logged("speed", |each| each.tokens_per_second)?;
        let scored = |each: &Validation| Some((each.step, each.score?));
        let scores = run.finite("score", validations.iter().filter_map(scored).collect())?;
        let best = validations.iter().rfind(|each| each.best).and_then(scored);
        let collapsed: Vec<u64> =
            validations.iter().filter(|each| each.score.is_none()).map(|each| each.step).collect();

        let chart = |title, points: &[(u64, f64)], may_be_logarithmic| {
            Series { title, points, last_step, may_be_logarithmic, ..Series::default() }.chart()
        };
        let mut main = vec![chart("Loss", &losses, true)];
        if !validations.is_empty() {
            let (title, points, rules) = ("Validation score", &scores, &collapsed);
            main.push(Series { title, points, last_step, best, rules, ..Series::default() }.chart());
        }
        let others = vec![
            chart("Learning rate", &rates, false),
            chart("Gradient norm", &norms, true),
            chart("Tokens a second", &speeds, false),
        ];

        let latest = &losses[losses.len() - losses.len().div_ceil(FINAL_SHARE)..];
        let loss = latest.iter().map(|(_, loss)| loss).sum::<f64>() / latest.len() as f64;
        let over = match latest.len() {
            1 => "at the last step".into(),
            count => format!("mean of {}", counted(count, "step")),
        };
        let (_, (_, speed), _) = speeds.select_nth_unstable_by(steps.len() / 2, |a, b| a.1.total_cmp(&b.1));
        let mut tiles = vec![
            Tile::new("Steps", grouped(last_step), format!("median {} tokens/s", rounded(*speed))),
            Tile::new("Final loss", rounded(loss), over),
        ];
        tiles.extend(best.map(|(step, score)| {
            Tile::new("Best validation", format!("{score:.2}"), format!("saved at step {}", grouped(step)))
        }));
        let collapsed = (!collapsed.is_empty()).then(|| counted(collapsed.len(), "validation"));
        Ok(Some(Self { tiles, main, others, collapsed }))
    }
}

impl Run {
    /// Refuses what is not finite as an `f32`, in which runs compute. Sums of the rest cannot overflow.
    fn finite(&self, what: &'static str, points: Vec<(u64, f64)>) -> Result<Vec<(u64, f64)>> {
        match points.iter().find(|(_, value)| !(*value as f32).is_finite()) {
            Some(&(step, _)) => Err(ReportError::NotFinite { run: self.folder.clone(), what, step }),
            None => Ok(points),
        }
    }
}
