//! The loop.

use candle_core::Tensor;
use sal_kernels::Backend;

use crate::sampler::Sampler;
use crate::{Optimizer, Recipe, Result, Task, TrainError};

/// Reading a loss makes the host wait for a GPU, so there losses are read this many at a time.
const GPU_STEPS_PER_READ: usize = 20;

/// News of a run, for progress bars and logs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// A step is done.
    Step {
        /// Its number, from 1.
        step: u64,
        /// The batch's loss.
        loss: f64,
        /// The learning rate used.
        rate: f64,
        /// The gradient's norm before clipping.
        gradient_norm: f64,
    },
    /// A validation is done.
    Validated {
        /// Its result.
        validation: Validation,
        /// Whether it is the best so far, and so was saved.
        best: bool,
    },
    /// A validation found that the outputs have collapsed, so nothing was saved.
    Collapsed {
        /// The step that it followed.
        step: u64,
    },
}

/// A validation's result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validation {
    /// The step that it followed.
    pub step: u64,
    /// The task's score.
    pub score: f64,
}

/// Trains `task`, saving it whenever it validates at least as well as before, and returns the best
/// validation. A loss, gradient or score that is not finite stops the run before anything more is
/// saved.
pub fn train(
    task: &mut dyn Task,
    recipe: &Recipe,
    backend: &Backend,
    mut report: impl FnMut(Event),
) -> Result<Validation> {
    recipe.check()?;
    if task.examples() == 0 {
        return Err(TrainError::NoExamples);
    }
    let mut optimizer = Optimizer::new(&task.parameters(), recipe, backend)?;
    let mut sampler = Sampler::new(recipe.seed, task.examples(), recipe.batch_size);
    let steps_per_read = if backend.device().is_cpu() { 1 } else { GPU_STEPS_PER_READ };
    let (mut unread, mut best) = (Vec::new(), Validation { step: 0, score: f64::NEG_INFINITY });
    for step in 1..=recipe.steps {
        let failed = |action| move |source| TrainError::Task { step, action, source };
        let loss = task.accumulate(&sampler.batch(step - 1)).map_err(failed("compute the loss"))?;
        unread.push((step, Tensor::stack(&[loss.detach(), optimizer.step()?], 0)?));

        let validating = step.is_multiple_of(recipe.validate_every) || step == recipe.steps;
        if validating || unread.len() == steps_per_read {
            for (step, figures) in unread.drain(..) {
                let figures = figures.to_vec1::<f32>()?;
                let loss = finite(step, "loss", figures[0].into())?;
                let gradient_norm = finite(step, "gradient norm", figures[1].into())?;
                report(Event::Step { step, loss, rate: recipe.rate(step - 1), gradient_norm });
            }
        }
        if validating {
            let Some(score) = task.validate().map_err(failed("validate"))? else {
                report(Event::Collapsed { step });
                continue;
            };
            let score = finite(step, "validation score", score)?;
            let validation = Validation { step, score };
            if score >= best.score {
                task.save().map_err(failed("save the model"))?;
                best = validation;
            }
            report(Event::Validated { validation, best: best == validation });
        }
    }
    if best.step == 0 { Err(TrainError::Collapsed) } else { Ok(best) }
}

fn finite(step: u64, what: &'static str, value: f64) -> Result<f64> {
    if value.is_finite() { Ok(value) } else { Err(TrainError::NotFinite { step, what, value }) }
}
