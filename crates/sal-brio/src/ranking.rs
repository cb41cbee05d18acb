//! Which of an example's candidates should score above which. No tensors.

use crate::{BrioError, Reduction, Result};

/// The most candidates for one example, since their pairs grow with the square.
pub const MAX_CANDIDATES: usize = 1024;

/// One example's candidates, paired by their quality.
///
/// Candidates are ranked best first, and equally good ones keep their given order. Every two make a pair
/// unless they are equally good or [identical](Self::without_identical).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ranking {
    candidates: usize,
    pairs: Vec<Pair>,
}

/// Two candidates, by their places in the example, and the number of ranks between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pair {
    pub better: usize,
    pub worse: usize,
    pub gap: usize,
}

impl Ranking {
    /// Ranks candidates by `qualities`, which are in the order of their scores. Higher is better.
    ///
    /// # Errors
    /// A quality is NaN, or there are more than [`MAX_CANDIDATES`].
    pub fn new(qualities: &[f64]) -> Result<Self> {
        let candidates = qualities.len();
        if candidates > MAX_CANDIDATES {
            return Err(BrioError::TooManyCandidates(candidates));
        }
        if let Some(candidate) = qualities.iter().position(|quality| quality.is_nan()) {
            return Err(BrioError::Quality(candidate));
        }
        let mut order: Vec<usize> = (0..candidates).collect();
        // Adding 0 turns -0 into 0, which `total_cmp` would otherwise rank apart.
        order.sort_by(|&a, &b| (qualities[b] + 0.0).total_cmp(&(qualities[a] + 0.0)));
        let pairs = (1..candidates)
            .flat_map(|gap| {
                order.windows(gap + 1).map(move |run| Pair { better: run[0], worse: run[gap], gap })
            })
            .filter(|pair| qualities[pair.better] > qualities[pair.worse]);
        Ok(Self { candidates, pairs: pairs.collect() })
    }

    /// Drops the pairs of equal `candidates`, which may be texts, token ids or any other marks.
    ///
    /// A model cannot score two copies apart, so their pair would only add a constant to the loss.
    ///
    /// # Errors
    /// There is not one of `candidates` for each quality.
    pub fn without_identical(mut self, candidates: &[impl PartialEq]) -> Result<Self> {
        if candidates.len() != self.candidates {
            return Err(BrioError::CandidateCount {
                qualities: self.candidates,
                candidates: candidates.len(),
            });
        }
        self.pairs.retain(|pair| candidates[pair.better] != candidates[pair.worse]);
        Ok(self)
    }

    /// The number of candidates.
    pub fn candidates(&self) -> usize {
        self.candidates
    }

    /// The number of pairs. With none, the example adds nothing to the ranking loss or its gradient.
    pub fn pairs(&self) -> usize {
        self.pairs.len()
    }

    /// Each pair with its weight in the example's loss.
    pub(crate) fn weighted_pairs(&self, reduction: Reduction) -> impl Iterator<Item = (Pair, f64)> {
        self.pairs.chunk_by(|a, b| a.gap == b.gap).flat_map(move |same_gap| {
            let weight = match reduction {
                Reduction::Sum => 1.0,
                Reduction::MeanPerGap => 1.0 / same_gap.len() as f64,
            };
            same_gap.iter().map(move |&pair| (pair, weight))
        })
    }
}
