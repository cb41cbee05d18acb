//! The two things needed from a tokenizer.

use std::error::Error;
use std::sync::Arc;

/// Whatever error a tokenizer returns.
pub type VocabularyError = Box<dyn Error + Send + Sync>;

/// A tokenizer.
pub trait Vocabulary {
    /// The pieces of `text`, with no special tokens added.
    ///
    /// `text` is one prefix, word or object label, trimmed. Encode it as the start of a word: SentencePiece
    /// does so by itself, while a byte-level BPE needs a space put in front. It comes from users' data, so a
    /// literal `</s>` or `<extra_id_0>` in it should be spelled out, not mapped to the control token.
    fn encode(&self, text: &str) -> Result<Vec<u32>, VocabularyError>;

    /// The id of the token called `name`, such as `</s>`.
    fn token_id(&self, name: &str) -> Option<u32>;
}

macro_rules! forward_through {
    ($($pointer:ty),*) => {$(
        impl<V: Vocabulary + ?Sized> Vocabulary for $pointer {
            fn encode(&self, text: &str) -> Result<Vec<u32>, VocabularyError> {
                (**self).encode(text)
            }

            fn token_id(&self, name: &str) -> Option<u32> {
                (**self).token_id(name)
            }
        }
    )*};
}

forward_through!(&V, Box<V>, Arc<V>);
