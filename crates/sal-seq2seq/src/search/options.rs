//! A search's options, and a model's own defaults for them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Architecture, Error, MAX_SEQUENCE_TOKENS, Result};

/// The most beams, and the most outputs for one input.
const MAX_ROWS: usize = 256;

/// How to choose output tokens. The default is greedy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    /// The most tokens to write, the end token included. Default 64.
    pub max_new_tokens: usize,
    /// The end token is banned while the output, with its start token, is shorter. Default 0.
    pub min_length: usize,
    /// Beams for each input. Default 1.
    pub num_beams: usize,
    /// Equal groups of beams, each with its own finished list, for diverse beam search. Default 1.
    pub num_beam_groups: usize,
    /// Subtracted from a token's log-probability for each beam of an earlier group that chose it at
    /// this step. Default 0.
    pub diversity_penalty: f32,
    /// A finished beam's log-probability is divided by its length to this power. Default 1.
    pub length_penalty: f32,
    /// When a group of beams stops. Default `false`.
    pub early_stopping: EarlyStopping,
    /// No run of this many tokens appears twice, unless it is 0. Default 0.
    pub no_repeat_ngram_size: usize,
    /// Outputs for each input. Default 1.
    pub num_return_sequences: usize,
    /// Draw each token at random. Default false.
    pub do_sample: bool,
    /// Draw only from this many of the likeliest tokens, unless it is 0. Default 50.
    pub top_k: usize,
    /// Draw only from the fewest likeliest tokens that have this much probability. Default 1.
    pub top_p: f32,
    /// Divides the logits before drawing. Default 1.
    pub temperature: f32,
    /// Decides the draws. Default 0.
    pub seed: u64,
    /// The first token, if it is fixed.
    pub forced_bos_token_id: Option<u32>,
    /// The token at `max_new_tokens`, if it is fixed.
    pub forced_eos_token_id: Option<u32>,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            max_new_tokens: 64,
            min_length: 0,
            num_beams: 1,
            num_beam_groups: 1,
            diversity_penalty: 0.0,
            length_penalty: 1.0,
            early_stopping: EarlyStopping::Likely,
            no_repeat_ngram_size: 0,
            num_return_sequences: 1,
            do_sample: false,
            top_k: 50,
            top_p: 1.0,
            temperature: 1.0,
            seed: 0,
            forced_bos_token_id: None,
            forced_eos_token_id: None,
        }
    }
}

/// When a group of beams whose finished list is full stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum EarlyStopping {
    /// `true`: at once.
    AtOnce,
    /// `false`: when no running beam would beat the list if it ended now.
    Likely,
    /// `"never"`: when no running beam could beat the list at any length.
    Never,
}

impl TryFrom<Value> for EarlyStopping {
    type Error = &'static str;

    fn try_from(value: Value) -> std::result::Result<Self, Self::Error> {
        let mut all = [Self::AtOnce, Self::Likely, Self::Never].into_iter();
        all.find(|&each| Value::from(each) == value).ok_or("expected true, false or \"never\"")
    }
}

impl From<EarlyStopping> for Value {
    fn from(rule: EarlyStopping) -> Self {
        match rule {
            EarlyStopping::AtOnce => true.into(),
            EarlyStopping::Likely => false.into(),
            EarlyStopping::Never => "never".into(),
        }
    }
}

impl Search {
    /// These options, changed by what a model's `generation_config.json` sets or, if it has none,
    /// its `config.json`.
    pub fn with_defaults_of(&self, architecture: &Architecture) -> Result<Self> {
        let stored = architecture.generation.as_ref().unwrap_or(&architecture.config);
        let refuse = |problem: String| Error::Generation(problem);
        for (option, neutral) in [
            ("repetition_penalty", json!(1.0)),
            ("encoder_no_repeat_ngram_size", json!(0)),
            ("typical_p", json!(1.0)),
            ("bad_words_ids", json!([])),
            ("suppress_tokens", json!([])),
        ] {
            let value = &stored[option];
            if !value.is_null()
                && *value != neutral
                && value.as_f64().is_none_or(|value| Some(value) != neutral.as_f64())
            {
                return Err(refuse(format!("{option} is not supported; remove it")));
            }
        }
        let mut options = json!(self);
        if let Some(length) = stored["max_length"].as_u64() {
            options["max_new_tokens"] = length.saturating_sub(1).into();
        }
        if let Some(count) = stored["min_new_tokens"].as_u64() {
            options["min_length"] = count.saturating_add(1).into();
        }
        for (option, value) in options.as_object_mut().into_iter().flatten() {
            if !stored[option].is_null() {
                *value = stored[option].clone();
            }
        }
        serde_json::from_value(options).map_err(|error| refuse(error.to_string()))
    }

    /// Refuses options that make no sense, alone or together.
    pub fn check(&self) -> Result<()> {
        let (beams, groups, outputs) = (self.num_beams, self.num_beam_groups, self.num_return_sequences);
        let rules = [
            (
                "max_new_tokens must be from 1 to 32,768",
                (1..=MAX_SEQUENCE_TOKENS).contains(&self.max_new_tokens),
            ),
            ("num_beams must be from 1 to 256", (1..=MAX_ROWS).contains(&beams)),
            ("num_beam_groups must divide num_beams", beams.is_multiple_of(groups)),
            (
                "diversity_penalty must be a number, 0 or more",
                (0.0..f32::INFINITY).contains(&self.diversity_penalty),
            ),
            (
                "num_beam_groups needs a diversity_penalty, or its groups are all alike",
                groups == 1 || self.diversity_penalty > 0.0,
            ),
            ("length_penalty must be from -8 to 8", (-8.0..=8.0).contains(&self.length_penalty)),
            ("num_return_sequences must be from 1 to 256", (1..=MAX_ROWS).contains(&outputs)),
            (
                "num_return_sequences must be at most num_beams, unless sampling",
                self.do_sample || outputs <= beams,
            ),
            ("do_sample needs num_beams 1", !self.do_sample || beams == 1),
            ("top_p must be above 0 and at most 1", self.top_p > 0.0 && self.top_p <= 1.0),
            ("temperature must be a number above 0", self.temperature > 0.0 && self.temperature.is_finite()),
        ];
        rules.into_iter().find(|(_, holds)| !holds).map_or(Ok(()), |(rule, _)| Err(Error::Search(rule)))
    }

    /// The most rows that one input has while decoding.
    pub(super) fn rows_per_input(&self) -> usize {
        self.num_beams.max(self.num_return_sequences)
    }
}
