//! Loss heads over a vocabulary, with sparse targets.

mod cpu;
mod cuda;
mod reference;

use candle_core::{Result, Tensor, bail};

pub(crate) use self::reference::log_softmax;
use crate::backend::{Backend, Kind};
use crate::check;

/// The tokens that each row should predict, with their scores. Every other score is zero.
#[derive(Clone, Debug)]
pub struct Targets {
    starts: Vec<usize>,
    entries: Vec<(u32, f32)>,
}

impl Default for Targets {
    fn default() -> Self {
        Self { starts: vec![0], entries: Vec::new() }
    }
}

impl Targets {
    /// One token a row, each with score 1.
    pub fn one_hot(tokens: impl IntoIterator<Item = u32>) -> Self {
        let mut targets = Self::default();
        tokens.into_iter().for_each(|token| targets.push([(token, 1.0)]));
        targets
    }

    /// Adds a row. A token given twice keeps its larger score.
    pub fn push(&mut self, scores: impl IntoIterator<Item = (u32, f32)>) {
        let mut row: Vec<(u32, f32)> = scores.into_iter().collect();
        row.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        row.dedup_by_key(|entry| entry.0);
        self.entries.extend(row);
        self.starts.push(self.entries.len());
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// One row's tokens and scores.
    pub fn row(&self, row: usize) -> &[(u32, f32)] {
        &self.entries[self.starts[row]..self.starts[row + 1]]
    }
}

/// A loss on one row of logits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// Binary cross-entropy with logits, summed over the vocabulary.
    Binary,
    /// Softmax cross-entropy. With one-hot targets and no smoothing it is minus the target's
    /// log-probability.
    CrossEntropy {
        /// The share of each score that is spread evenly over the vocabulary.
        smoothing: f32,
    },
}

impl Loss {
    /// Each row's loss.
    ///
    /// # Shapes
    /// - logits: `[rows, vocabulary]`
    /// - returns: `[rows]`, f32
    pub fn forward(self, backend: &Backend, logits: &Tensor, targets: &Targets) -> Result<Tensor> {
        self.check(logits, targets)?;
        match &backend.kind {
            Kind::Cpu(isa) => cpu::forward(*isa, self, logits, targets),
            Kind::Cuda(gpu) => cuda::run(gpu, self, logits, targets, None),
            Kind::Reference => reference::forward(self, &logits.detach(), targets),
        }
    }

    /// The logits' gradient in the backend's dtype, given that of each row's loss in `weights`, `[rows]`.
    pub fn backward(
        self,
        backend: &Backend,
        logits: &Tensor,
        targets: &Targets,
        weights: &Tensor,
    ) -> Result<Tensor> {
        self.check(logits, targets)?;
        check::shape("the rows' weights", weights, &[targets.rows()])?;
        let weights = weights.detach().contiguous()?;
        match &backend.kind {
            Kind::Cpu(isa) => cpu::backward(*isa, self, logits, targets, &weights),
            Kind::Cuda(gpu) => cuda::run(gpu, self, logits, targets, Some(&weights)),
            Kind::Reference => reference::backward(self, &logits.detach(), targets, &weights),
        }
    }

    /// The mean loss over the rows, as a scalar, and its gradient in the logits.
    pub fn mean(self, backend: &Backend, logits: &Tensor, targets: &Targets) -> Result<(Tensor, Tensor)> {
        self.part_of_mean(backend, logits, targets, targets.rows())
    }

    /// What these rows add to the mean loss of a batch of `rows` in all, and its gradient in the logits.
    pub fn part_of_mean(
        self,
        backend: &Backend,
        logits: &Tensor,
        targets: &Targets,
        rows: usize,
    ) -> Result<(Tensor, Tensor)> {
        let losses = self.forward(backend, logits, targets)?;
        let weights = (losses.ones_like()? / rows as f64)?;
        Ok(((losses.sum_all()? / rows as f64)?, self.backward(backend, logits, targets, &weights)?))
    }

    fn check(self, logits: &Tensor, targets: &Targets) -> Result<()> {
        let (_, vocabulary) = check::matrix("the logits", logits)?;
        check::shape("the logits", logits, &[targets.rows(), vocabulary])?;
        if let Some((token, _)) = targets.entries.iter().find(|(token, _)| *token as usize >= vocabulary) {
            bail!("target token {token} is outside the vocabulary of {vocabulary}");
        }
        match self {
            Self::CrossEntropy { smoothing } if !(0.0..=1.0).contains(&smoothing) => {
                bail!("label smoothing must be from 0 to 1, not {smoothing}")
            }
            _ => Ok(()),
        }
    }
}
