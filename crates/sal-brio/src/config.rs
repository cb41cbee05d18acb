//! The loss's settings.

use serde::{Deserialize, Serialize};

use crate::{BrioError, Result};

/// How one example's pairs become one number. Written `sum` or `mean_per_gap`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    /// The sum over all pairs, as in equation 2.
    Sum,
    /// The mean over the pairs that are equally many ranks apart, summed over those gaps, as in BRIO's code.
    MeanPerGap,
}

/// BRIO's settings. Every number must be finite and at least 0.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrioConfig {
    /// A candidate's log-probability is divided by its length to this power. Default 0.6.
    pub alpha: f64,
    /// Multiplies the scores in the ranking loss; above 0. Default 0.01, as in BRIO's code; equation 2 has 1.
    pub scale: f64,
    /// How far a better candidate's scaled score should lead, for each rank between the two. Default 0.001.
    pub margin: f64,
    /// Default [`Reduction::MeanPerGap`], for which the other defaults were tuned.
    pub reduction: Reduction,
    /// The ranking loss's weight in the total: gamma in equation 4. Default 10.
    pub ranking_weight: f64,
    /// The cross-entropy's weight in the total. Default 0.1; equation 4 has 1.
    pub cross_entropy_weight: f64,
}

impl Default for BrioConfig {
    fn default() -> Self {
        Self {
            alpha: 0.6,
            scale: 0.01,
            margin: 0.001,
            reduction: Reduction::MeanPerGap,
            ranking_weight: 10.0,
            cross_entropy_weight: 0.1,
        }
    }
}

impl BrioConfig {
    /// Checks each setting against its limits. [`Brio::new`](crate::Brio::new) does this too.
    pub fn validate(&self) -> Result<()> {
        for (name, value) in [
            ("alpha", self.alpha),
            ("margin", self.margin),
            ("ranking_weight", self.ranking_weight),
            ("cross_entropy_weight", self.cross_entropy_weight),
        ] {
            if !(value.is_finite() && value >= 0.0) {
                return Err(BrioError::Setting { name, value, limit: "at least 0" });
            }
        }
        if !(self.scale.is_finite() && self.scale > 0.0) {
            return Err(BrioError::Setting { name: "scale", value: self.scale, limit: "above 0" });
        }
        if self.ranking_weight == 0.0 && self.cross_entropy_weight == 0.0 {
            return Err(BrioError::NoWeight);
        }
        Ok(())
    }
}
