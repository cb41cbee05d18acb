//! Everything that can be set, as one TOML or JSON document.

use sal_fusion::FusionConfig;
use sal_metrics::Benchmark;
use sal_scp::ScpConfig;
use sal_train::Recipe;
use sal_tss::TssConfig;
use serde::{Deserialize, Serialize};

use crate::{Inputs, Result, VqaError};

/// The model's and the run's settings. The defaults are the paper's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The dropout rate at every site. The default is the backbone's own, 0.1 for T5.
    pub dropout: Option<f32>,
    /// The input sequence.
    pub tss: TssConfig,
    /// What is added to the word embeddings.
    pub fusion: FusionConfig,
    /// What the training data had.
    pub inputs: Inputs,
    /// The attention bias from boxes.
    pub scp: ScpSettings,
    /// How answers are learned, written and scored.
    pub answer: AnswerSettings,
    /// The optimiser and its schedule.
    pub train: Recipe,
}

/// The SCP bias.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScpSettings {
    /// Default true.
    pub enabled: bool,
    /// Cells along each side of the image. Default 11.
    pub grid: usize,
    /// Buckets for each cell of distance. Default 2.
    pub scale: f64,
    /// Multiplies the table's learning rate. Default 100.
    pub rate_factor: f64,
}

impl Default for ScpSettings {
    fn default() -> Self {
        let ScpConfig { grid, scale } = ScpConfig::default();
        Self { enabled: true, grid, scale, rate_factor: sal_scp::LEARNING_RATE_FACTOR }
    }
}

impl ScpSettings {
    pub(crate) fn config(&self) -> Option<ScpConfig> {
        self.enabled.then_some(ScpConfig { grid: self.grid, scale: self.scale })
    }
}

/// How answers are learned, written and scored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AnswerSettings {
    /// Default `bce`.
    pub loss: AnswerLoss,
    /// The most tokens of an answer that are trained on, with the end token. Default 24.
    pub train_tokens: usize,
    /// The most tokens decoded. Default 25.
    pub max_new_tokens: usize,
    /// Whose accuracy validation reports. The default is `textvqa` if most questions have ten
    /// answers, and otherwise `stvqa`.
    pub benchmark: Option<Benchmark>,
}

impl Default for AnswerSettings {
    fn default() -> Self {
        Self { loss: AnswerLoss::Bce, train_tokens: 24, max_new_tokens: 25, benchmark: None }
    }
}

/// The loss on each step of the drawn answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerLoss {
    /// The paper's binary cross-entropy. At the first step every answer's first piece is a target,
    /// with that answer's soft score.
    Bce,
    /// Softmax cross-entropy on the drawn answer alone.
    CrossEntropy,
}

impl Settings {
    /// Refuses what can be judged without a tokenizer, so that a slip costs no download.
    pub fn check(&self) -> Result<()> {
        let rules = [
            ("dropout", "at least 0 and below 1", self.dropout.is_none_or(|rate| (0.0..1.0).contains(&rate))),
            ("scp.rate_factor", "a number, 0 or more", (0.0..f64::INFINITY).contains(&self.scp.rate_factor)),
            ("answer.train_tokens", "from 2 to 1,024", (2..=1024).contains(&self.answer.train_tokens)),
            ("answer.max_new_tokens", "from 1 to 1,024", (1..=1024).contains(&self.answer.max_new_tokens)),
        ];
        if let Some((setting, rule, _)) = rules.into_iter().find(|(.., holds)| !holds) {
            return Err(VqaError::Setting { setting, rule });
        }
        self.scp.config().map(|config| config.validate()).transpose()?;
        self.fusion.validate()?;
        Ok(self.train.check()?)
    }
}
