//! The crate's one error type.

use crate::{MAX_ANSWER_CHARS, MAX_TEXT_BYTES};

/// A result whose error is a [`MetricsError`].
pub type Result<T> = std::result::Result<T, MetricsError>;

/// Why a set could not be scored, or a setting cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MetricsError {
    /// The set is empty.
    #[error("there are no questions to score")]
    Empty,
    /// A question has nothing to compare its prediction with.
    #[error("the question at index {index} has no answers")]
    NoAnswers {
        /// The question's place in the set, from 0.
        index: usize,
    },
    /// A reference answer is longer than [`MAX_ANSWER_CHARS`].
    #[error("the question at index {index} has an answer longer than {MAX_ANSWER_CHARS} characters")]
    AnswerTooLong {
        /// The question's place in the set, from 0.
        index: usize,
    },
    /// The name is not that of a [`Benchmark`](crate::Benchmark).
    #[error("unknown benchmark {0:?}: expected textvqa or stvqa")]
    UnknownBenchmark(String),
    /// There are no pairs of texts.
    #[error("there are no texts to score")]
    NoTexts,
    /// A prediction or a reference is longer than [`MAX_TEXT_BYTES`].
    #[error("the pair at index {index} has a text longer than {} MiB", MAX_TEXT_BYTES >> 20)]
    TextTooLong {
        /// The pair's place in the set, from 0.
        index: usize,
    },
    /// The floor of a [`NormalizedRouge2`](crate::NormalizedRouge2) is out of range.
    #[error("the length floor is {0}, but must be from 2 to 1000 tokens")]
    LengthFloor(usize),
}
