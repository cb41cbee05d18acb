//! What the loop asks of a task.

use candle_core::Tensor;
use sal_kernels::Key;

use crate::{Parameter, TaskError};

/// A model with its data and its loss.
pub trait Task {
    /// The number of training examples.
    fn examples(&self) -> usize;

    /// What to optimise. The tensors are shared with the model, and updated in place.
    fn parameters(&self) -> Vec<Parameter>;

    /// Adds the gradient of the batch's loss to the parameters' gradients, and returns that loss as
    /// an f32 scalar on the device.
    fn accumulate(&mut self, batch: &Batch) -> Result<Tensor, TaskError>;

    /// Scores the present weights; higher is better. `None` means that their outputs have collapsed,
    /// and that they must not be kept whatever they would score.
    fn validate(&mut self) -> Result<Option<f64>, TaskError>;

    /// Keeps the present weights, which are the best so far.
    fn save(&mut self) -> Result<(), TaskError>;
}

/// The examples of one step.
#[derive(Clone, Debug)]
pub struct Batch {
    /// Names the run's seed and this step. Derive all randomness from it and a visit's number.
    pub key: Key,
    /// The examples.
    pub visits: Vec<Visit>,
}

/// One use of one example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visit {
    /// The example's index.
    pub example: usize,
    /// How many visits the run made before this one.
    pub number: u64,
}
