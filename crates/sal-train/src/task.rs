//! What the loop asks of a task.

use std::path::Path;

use candle_core::Tensor;
use sal_kernels::Key;

use crate::{Identity, Parameter, TaskError};

/// A model with its data and its loss.
pub trait Task {
    /// The number of training examples.
    fn examples(&self) -> usize;

    /// What to optimise. The tensors are shared with the model, and updated in place.
    fn parameters(&self) -> Vec<Parameter>;

    /// The size of one visit in the step that `key` names.
    fn size(&self, key: Key, visit: Visit) -> Size;

    /// Says that `batch` comes after the next one, so that its files can be read meanwhile.
    fn prefetch(&mut self, _batch: &Batch) {}

    /// Adds the gradient of the batch's part of its step's loss to the parameters' gradients, and
    /// returns that part as an f32 scalar on the device.
    fn accumulate(&mut self, batch: &Batch) -> Result<Tensor, TaskError>;

    /// The number of validation examples.
    fn validation_examples(&self) -> usize;

    /// The present weights' output for each of these validation examples.
    fn predict(&mut self, examples: &[usize]) -> Result<Vec<String>, TaskError>;

    /// Scores the outputs for all the validation examples; higher is better. `None` means that they
    /// have collapsed, and that the weights must not be kept as the best whatever they would score.
    fn score(&self, outputs: &[String]) -> Result<Option<f64>, TaskError>;

    /// The settings and data that must stay the same for a run to be resumed. The recipe is added
    /// to it, as `train`.
    fn identity(&self) -> Result<Identity, TaskError>;

    /// Writes the files that make `dir` a complete model, given `model.safetensors` with the parameters.
    fn describe(&self, dir: &Path) -> Result<(), TaskError>;
}

/// The examples of one forward and backward pass: a step's, or a part of them.
#[derive(Clone, Debug)]
pub struct Batch {
    /// Names the run's seed and this step. Derive all randomness from it and a visit's number.
    pub key: Key,
    /// The examples.
    pub visits: Vec<Visit>,
    /// The whole step, over all passes and ranks. Divide the loss by these counts.
    pub step: Size,
}

impl Batch {
    /// A whole step in one pass.
    pub fn whole(task: &dyn Task, key: Key, visits: Vec<Visit>) -> Self {
        Self { key, step: visits.iter().map(|&visit| task.size(key, visit)).sum(), visits }
    }

    /// The index of each visit's example.
    pub fn examples(&self) -> Vec<usize> {
        self.visits.iter().map(|visit| visit.example).collect()
    }
}

/// One use of one example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visit {
    /// The example's index.
    pub example: usize,
    /// How many visits the run made before this one.
    pub number: u64,
}

/// How much there is of some visits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// The visits.
    pub examples: usize,
    /// The tokens that the model reads and writes, by which work is shared out.
    pub tokens: usize,
    /// The target tokens that the loss is a mean over.
    pub labels: usize,
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |sum, size| Self {
            examples: sum.examples + size.examples,
            tokens: sum.tokens + size.tokens,
            labels: sum.labels + size.labels,
        })
    }
}
