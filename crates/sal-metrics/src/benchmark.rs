//! Scores over a whole set of questions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{MetricsError, Result, anls, stvqa_accuracy, textvqa_accuracy};

/// The longest reference answer that [`Benchmark::score`] takes, since edit distance is quadratic in it.
pub const MAX_ANSWER_CHARS: usize = 4096;

/// Whose rule decides accuracy. Written `textvqa` or `stvqa`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Benchmark {
    /// [`textvqa_accuracy`]: agreement with a panel of ten answers.
    TextVqa,
    /// [`stvqa_accuracy`]: equality with any answer.
    StVqa,
}

/// Means over a set of questions, unrounded.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    /// The number of questions.
    pub count: usize,
    /// The benchmark's accuracy, from 0 to 100.
    pub accuracy: f64,
    /// Mean [`anls()`], from 0 to 1.
    pub anls: f64,
}

impl Benchmark {
    /// The rule that suits questions with these numbers of answers: TextVQA's if most have ten.
    pub fn suiting(answer_counts: impl ExactSizeIterator<Item = usize>) -> Self {
        let questions = answer_counts.len();
        if 2 * answer_counts.filter(|&count| count >= 10).count() > questions {
            Self::TextVqa
        } else {
            Self::StVqa
        }
    }

    /// The first of questions with these numbers of answers that this rule gives zero whatever is
    /// predicted. TextVQA's leaves one answer out, and one out of one leaves none.
    pub fn unscorable(self, mut answer_counts: impl Iterator<Item = usize>) -> Option<usize> {
        answer_counts.position(|count| self == Self::TextVqa && count == 1)
    }

    /// This benchmark's accuracy for one question, from 0 to 1.
    pub fn accuracy(self, prediction: &str, answers: &[impl AsRef<str>]) -> f64 {
        match self {
            Self::TextVqa => textvqa_accuracy(prediction, answers),
            Self::StVqa => stvqa_accuracy(prediction, answers),
        }
    }

    /// Scores `(prediction, answers)` pairs, one for each question.
    ///
    /// # Errors
    /// The set is empty, or a question has no answers or one longer than [`MAX_ANSWER_CHARS`].
    pub fn score<'p, 'a>(self, pairs: impl IntoIterator<Item = (&'p str, &'a [String])>) -> Result<Scores> {
        let (mut count, mut accuracy_sum, mut anls_sum) = (0, 0.0, 0.0);
        for (prediction, answers) in pairs {
            if answers.is_empty() {
                return Err(MetricsError::NoAnswers { index: count });
            }
            if answers.iter().any(|answer| answer.chars().count() > MAX_ANSWER_CHARS) {
                return Err(MetricsError::AnswerTooLong { index: count });
            }
            accuracy_sum += self.accuracy(prediction, answers);
            anls_sum += anls(prediction, answers);
            count += 1;
        }
        if count == 0 {
            return Err(MetricsError::Empty);
        }
        Ok(Scores { count, accuracy: 100.0 * accuracy_sum / count as f64, anls: anls_sum / count as f64 })
    }
}

impl fmt::Display for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TextVqa => "textvqa",
            Self::StVqa => "stvqa",
        })
    }
}

impl FromStr for Benchmark {
    type Err = MetricsError;

    /// Case does not matter, and `ST-VQA` may keep its hyphen.
    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "textvqa" => Ok(Self::TextVqa),
            "stvqa" | "st-vqa" => Ok(Self::StVqa),
            _ => Err(MetricsError::UnknownBenchmark(name.to_owned())),
        }
    }
}
