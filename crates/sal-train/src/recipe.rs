//! The settings of a run, and its learning-rate schedule.

use serde::{Deserialize, Serialize};

use crate::{Result, TrainError};

/// The paper's schedule: its steps, its warm-up and its milestones.
const PAPER: (u64, u64, [u64; 2]) = (24_000, 1000, [14_000, 19_000]);

/// How to train. The defaults are SaL's recipe for TextVQA.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// Optimiser steps. Default 24,000.
    pub steps: u64,
    /// Examples in each step, over all ranks. Default 36.
    pub batch_size: usize,
    /// The rate between warm-up and the first milestone. Default 2e-4.
    pub learning_rate: f64,
    /// Steps over which the rate rises linearly. Default 1,000 of 24,000, scaled with `steps`.
    pub warmup_steps: Option<u64>,
    /// The share of the rate that warm-up starts from. Default 0.2.
    pub warmup_factor: f64,
    /// After each of these steps the rate is multiplied by `decay`. Default 14,000 and 19,000 of
    /// 24,000, scaled with `steps`.
    pub milestones: Option<Vec<u64>>,
    /// Default 0.1.
    pub decay: f64,
    /// The gradient norm to clip to, or 0 for no clipping. Default 0.25.
    pub clip_norm: f64,
    /// Adam's decay of each moment. Default 0.9 and 0.999.
    pub betas: (f64, f64),
    /// Adam's epsilon. Default 1e-8.
    pub epsilon: f64,
    /// Decoupled weight decay. Default 0.
    pub weight_decay: f64,
    /// Steps between validations. The last step always has one. Default 1,000.
    pub validate_every: u64,
    /// Decides new weights, the order of examples and dropout. Default 0.
    pub seed: u64,
    /// Steps between checkpoints. Every validation has one too. Default 1,000.
    pub checkpoint_every: u64,
    /// How many of the newest checkpoints to keep, besides the best. Default 2.
    pub keep_checkpoints: usize,
    /// The most tokens in one forward and backward pass. A rank with more of a step accumulates its
    /// gradient over several. Default 32,768.
    pub tokens_per_pass: usize,
    /// Whether the backward pass computes activations again, so that they need not be kept. Default false.
    pub recompute: bool,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            steps: PAPER.0,
            batch_size: 36,
            learning_rate: 2e-4,
            warmup_steps: None,
            warmup_factor: 0.2,
            milestones: None,
            decay: 0.1,
            clip_norm: 0.25,
            betas: (0.9, 0.999),
            epsilon: 1e-8,
            weight_decay: 0.0,
            validate_every: 1000,
            seed: 0,
            checkpoint_every: 1000,
            keep_checkpoints: 2,
            tokens_per_pass: 32_768,
            recompute: false,
        }
    }
}

impl Recipe {
    /// The settings that may change when a run is resumed, since they change its weights by rounding at most.
    pub(crate) const FREE: [&str; 4] =
        ["checkpoint_every", "keep_checkpoints", "tokens_per_pass", "recompute"];

    /// Refuses settings that make no sense.
    pub fn check(&self) -> Result<()> {
        let positive = |x: f64| x > 0.0 && x.is_finite();
        let share = |x: f64| (0.0..=1.0).contains(&x);
        let rules = [
            ("steps", self.steps as f64, "from 1 to 10^9", (1..=1_000_000_000).contains(&self.steps)),
            (
                "batch_size",
                self.batch_size as f64,
                "from 1 to 65,536",
                (1..=65_536).contains(&self.batch_size),
            ),
            ("learning_rate", self.learning_rate, "above 0", positive(self.learning_rate)),
            ("warmup_factor", self.warmup_factor, "from 0 to 1", share(self.warmup_factor)),
            ("decay", self.decay, "from 0 to 1", share(self.decay)),
            ("clip_norm", self.clip_norm, "0 or more", self.clip_norm >= 0.0 && self.clip_norm.is_finite()),
            ("betas", self.betas.0, "at least 0 and below 1", (0.0..1.0).contains(&self.betas.0)),
            ("betas", self.betas.1, "at least 0 and below 1", (0.0..1.0).contains(&self.betas.1)),
            ("epsilon", self.epsilon, "at least 1e-12", positive(self.epsilon) && self.epsilon >= 1e-12),
            ("weight_decay", self.weight_decay, "from 0 to 1", share(self.weight_decay)),
            ("validate_every", self.validate_every as f64, "1 or more", self.validate_every > 0),
            ("checkpoint_every", self.checkpoint_every as f64, "1 or more", self.checkpoint_every > 0),
            ("keep_checkpoints", self.keep_checkpoints as f64, "1 or more", self.keep_checkpoints > 0),
            ("tokens_per_pass", self.tokens_per_pass as f64, "1 or more", self.tokens_per_pass > 0),
        ];
        match rules.into_iter().find(|(.., holds)| !holds) {
            Some((setting, value, rule, _)) => {
                Err(TrainError::Setting { setting, rule, value: value.to_string() })
            }
            None => Ok(()),
        }
    }

    /// The learning rate of the step that follows `done` steps.
    pub fn rate(&self, done: u64) -> f64 {
        let scaled = |step: u64| (step as f64 * self.steps as f64 / PAPER.0 as f64).round() as u64;
        let warmup = self.warmup_steps.unwrap_or(scaled(PAPER.1));
        let warmed = if done < warmup { done as f64 / warmup as f64 } else { 1.0 };
        let paper = PAPER.2.map(scaled);
        let passed =
            self.milestones.as_deref().unwrap_or(&paper).iter().filter(|&&step| step <= done).count();
        self.learning_rate * (self.warmup_factor * (1.0 - warmed) + warmed) * self.decay.powi(passed as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_rates(recipe: &Recipe, expected: &[(u64, f64)]) {
        for &(done, want) in expected {
            assert!(
                (recipe.rate(done) / want - 1.0).abs() < 1e-12,
                "after {done} steps: {}",
                recipe.rate(done)
            );
        }
    }

    #[test]
    fn the_default_is_the_papers_schedule() {
        let expected =
            [(0, 4e-5), (500, 1.2e-4), (1000, 2e-4), (13_999, 2e-4), (14_000, 2e-5), (19_000, 2e-6)];
        assert_rates(&Recipe::default(), &expected);
    }

    #[test]
    fn fewer_steps_scale_the_schedule_unless_it_is_given() {
        let short = Recipe { steps: 240, ..Recipe::default() };
        assert_rates(&short, &[(5, 1.2e-4), (139, 2e-4), (140, 2e-5), (190, 2e-6)]);
        let given = Recipe { warmup_steps: Some(0), milestones: Some(vec![200]), ..short };
        assert_rates(&given, &[(0, 2e-4), (199, 2e-4), (200, 2e-5)]);
    }

    #[test]
    fn a_bad_setting_is_named() {
        let error = Recipe { learning_rate: f64::NAN, ..Recipe::default() }.check().unwrap_err();
        assert_eq!(error.to_string(), "setting train.learning_rate must be above 0, not NaN");
    }
}
