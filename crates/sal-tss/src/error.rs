//! What can go wrong.

use crate::{MAX_SEGMENT_TOKENS, Segment, VocabularyError};

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, TssError>;

/// A setting or a word that no sequence can be made from.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TssError {
    /// A number is outside its limits.
    #[error("TSS setting `{setting}` is {value}, but must be from {min} to {max}")]
    Setting {
        /// The field of [`TssConfig`](crate::TssConfig).
        setting: &'static str,
        /// The value that was given.
        value: usize,
        /// The least value allowed. For a budget, that is room for the prefix and one word of one piece.
        min: usize,
        /// The greatest value allowed.
        max: usize,
    },
    /// The vocabulary lacks the separator or the end token.
    #[error("TSS setting `{setting}` names the token {name:?}, which the vocabulary lacks")]
    UnknownToken {
        /// The field of [`TssConfig`](crate::TssConfig).
        setting: &'static str,
        /// The token's name.
        name: String,
    },
    /// The tokenizer failed on a segment's prefix.
    #[error("cannot tokenise the prefix {prefix:?}")]
    Prefix {
        /// The prefix.
        prefix: String,
        /// The tokenizer's error.
        source: VocabularyError,
    },
    /// The tokenizer failed on a word.
    #[error("cannot tokenise word {index} of the {segment} segment")]
    Word {
        /// The word's segment.
        segment: Segment,
        /// The word's index in the caller's list, or among the question's words.
        index: usize,
        /// The tokenizer's error.
        source: VocabularyError,
    },
    /// A word's index does not fit a `u32`.
    #[error("the {0} segment was given more than 2^32 words")]
    TooManyWords(Segment),
    /// More patches than [`MAX_SEGMENT_TOKENS`].
    #[error("cannot append {0} patches: a segment holds at most {MAX_SEGMENT_TOKENS} tokens")]
    TooManyPatches(usize),
    /// Patches were appended twice.
    #[error("the sequence already has its patches")]
    PatchesRepeated,
}
