//! What the training commands share.

use std::path::PathBuf;

use sal_train::Recipe;

use super::Common;

#[derive(clap::Args)]
pub struct RunOptions {
    /// A new or empty folder for the model.
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Optimiser steps; warm-up and milestones scale with them.
    #[arg(long, value_name = "N")]
    steps: Option<u64>,
    /// Examples in each step.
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
}
