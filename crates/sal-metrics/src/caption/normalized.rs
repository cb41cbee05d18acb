//! Normalised ROUGE-2 for single captions, and consensus by it.

use serde::{Deserialize, Serialize};

use super::curve::normalize;
use super::rouge::{Bigrams, Scorer};
use super::{caption_length, random_baseline};
use crate::{MetricsError, Result};

/// Sums of the same terms in another order differ by less than this fraction.
const ROUNDING: f64 = 1e-12;

/// ROUGE-2 over the [curve](random_baseline) at one caption's length, or at a floor if that is larger.
///
/// The challenge normalises only means over a set. The floor, 15 tokens by default, keeps a bare "Figure 3"
/// from beating every real caption. In a settings file the whole value is written as the floor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "usize", into = "usize")]
pub struct NormalizedRouge2 {
    length_floor: usize,
}

impl Default for NormalizedRouge2 {
    fn default() -> Self {
        Self { length_floor: 15 }
    }
}

impl NormalizedRouge2 {
    /// # Errors
    /// `length_floor` is not from 2 to 1000. Below 2 the curve is negative.
    pub fn new(length_floor: usize) -> Result<Self> {
        if !(2..=1000).contains(&length_floor) {
            return Err(MetricsError::LengthFloor(length_floor));
        }
        Ok(Self { length_floor })
    }

    /// The score of `candidate`, at its own length. It is 0 past about 3,600 tokens, where the curve ends.
    pub fn score(self, candidate: &str, reference: &str) -> f64 {
        let mut scorer = Scorer::new();
        let [a, b] = [candidate, reference].map(|text| Bigrams::new(&scorer.stems(text)));
        normalize(a.f1(&b), self.baseline(candidate)).unwrap_or(0.0)
    }

    /// The index of the caption that the others score best against (equation 5); `None` if there are none.
    ///
    /// Each of the others is scored at its own length. Ties go to the first. Time grows with the square of the
    /// number of captions.
    pub fn consensus(self, captions: &[impl AsRef<str>]) -> Option<usize> {
        let mut scorer = Scorer::new();
        let prepare = |text: &str| (Bigrams::new(&scorer.stems(text)), self.baseline(text));
        let captions: Vec<_> = captions.iter().map(AsRef::as_ref).map(prepare).collect();
        let support = captions.iter().enumerate().map(|(index, (own, _))| {
            let others = captions[..index].iter().chain(&captions[index + 1..]);
            (index, others.filter_map(|(other, baseline)| normalize(other.f1(own), *baseline)).sum::<f64>())
        });
        let best = support.reduce(|best, next| if next.1 > best.1 * (1.0 + ROUNDING) { next } else { best });
        best.map(|(index, _)| index)
    }

    fn baseline(self, caption: &str) -> f64 {
        random_baseline(caption_length(caption).max(self.length_floor) as f64).rouge2
    }
}

impl TryFrom<usize> for NormalizedRouge2 {
    type Error = MetricsError;

    fn try_from(length_floor: usize) -> Result<Self> {
        Self::new(length_floor)
    }
}

impl From<NormalizedRouge2> for usize {
    fn from(metric: NormalizedRouge2) -> Self {
        metric.length_floor
    }
}
