//! Everything that can be set, as one TOML or JSON document.

use sal_brio::BrioConfig;
use sal_metrics::NormalizedRouge2;
use sal_seq2seq::Architecture;
use sal_seq2seq::search::Search;
use sal_train::Recipe;
use serde::{Deserialize, Serialize};

use crate::{CaptionError, Result};

/// A captioner's and its run's settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The dropout rate at every site. The default is the backbone's own rates.
    pub dropout: Option<f32>,
    /// Of the cross-entropy. Default 0.1.
    pub label_smoothing: f32,
    /// The most tokens of a caption that are trained on. Default 128.
    pub caption_tokens: usize,
    /// The length below which normalised ROUGE-2 gains nothing more, in BRIO's ranking. Default 15.
    pub length_floor: NormalizedRouge2,
    /// What the model reads.
    pub input: InputSettings,
    /// How captions are written. Default 4 beams, and the backbone's own options but for its lengths.
    pub search: Search,
    /// How BRIO's candidates are written.
    pub candidates: CandidateSettings,
    /// BRIO's loss.
    pub brio: BrioConfig,
    /// The optimiser and its schedule. The default is [`Settings::recipe`].
    pub train: Recipe,
}

/// The token budget of each part of the input, its heading included. A part with none is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InputSettings {
    /// Default 64.
    pub ocr_tokens: usize,
    /// Default 160.
    pub mention_tokens: usize,
    /// Default 286, so that all three fit a model of 512 positions.
    pub paragraph_tokens: usize,
}

/// Diverse beam search with one beam in each group.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CandidateSettings {
    /// Candidates for each figure. Default 4.
    pub count: usize,
    /// Default 1.
    pub diversity_penalty: f32,
}

impl Default for InputSettings {
    fn default() -> Self {
        Self { ocr_tokens: 64, mention_tokens: 160, paragraph_tokens: 286 }
    }
}

impl Default for CandidateSettings {
    fn default() -> Self {
        Self { count: 4, diversity_penalty: 1.0 }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dropout: None,
            label_smoothing: 0.1,
            caption_tokens: 128,
            length_floor: NormalizedRouge2::default(),
            input: InputSettings::default(),
            search: Search { num_beams: 4, ..Search::default() },
            candidates: CandidateSettings::default(),
            brio: BrioConfig::default(),
            train: Self::recipe(),
        }
    }
}

impl Settings {
    /// For fine-tuning: 125,000 steps of 8 at rate 5e-5, which is the paper's three epochs of the
    /// challenge's training set. The paper gives no rate or batch size for this stage.
    pub fn recipe() -> Recipe {
        Recipe {
            steps: 125_000,
            batch_size: 8,
            learning_rate: 5e-5,
            clip_norm: 1.0,
            validate_every: 5000,
            ..Recipe::default()
        }
    }

    /// For BRIO: the paper's batches of 2 at rate 1e-5, for 24,000 steps.
    pub fn brio_recipe() -> Recipe {
        Recipe { steps: 24_000, batch_size: 2, learning_rate: 1e-5, validate_every: 1000, ..Self::recipe() }
    }

    /// The defaults for a backbone that has not been trained on captions. A summariser's own limits
    /// on length suit articles, not captions.
    pub(crate) fn for_backbone(architecture: &Architecture) -> Result<Self> {
        let defaults = Self::default();
        let own = defaults.search.with_defaults_of(architecture)?;
        Ok(Self {
            search: Search { min_length: 0, max_new_tokens: defaults.search.max_new_tokens, ..own },
            ..defaults
        })
    }

    pub(crate) fn candidate_search(&self) -> Search {
        let CandidateSettings { count, diversity_penalty } = self.candidates;
        let (num_beams, num_beam_groups, num_return_sequences) = (count, count, count);
        Search {
            num_beams,
            num_beam_groups,
            num_return_sequences,
            diversity_penalty,
            do_sample: false,
            ..self.search.clone()
        }
    }

    /// Refuses what can be judged without a model.
    pub fn check(&self) -> Result<()> {
        let rules = [
            ("dropout", "at least 0 and below 1", self.dropout.is_none_or(|rate| (0.0..1.0).contains(&rate))),
            ("label_smoothing", "from 0 to 1", (0.0..=1.0).contains(&self.label_smoothing)),
            ("caption_tokens", "at least 4", self.caption_tokens >= 4),
            ("candidates.count", "from 2 to 256", (2..=256).contains(&self.candidates.count)),
            ("search.num_return_sequences", "1", self.search.num_return_sequences == 1),
        ];
        if let Some((setting, rule, _)) = rules.into_iter().find(|(.., holds)| !holds) {
            return Err(CaptionError::Setting { setting, rule });
        }
        self.search.check()?;
        self.candidate_search().check()?;
        self.brio.validate()?;
        Ok(self.train.check()?)
    }
}
