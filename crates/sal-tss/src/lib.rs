#![doc = include_str!("../README.md")]

mod config;
mod error;
mod sequence;
mod sequencer;
mod vocabulary;

pub use config::{MAX_INDEX_GAP, MAX_SEGMENT_TOKENS, Separation, TssConfig};
pub use error::{Result, TssError};
pub use sequence::{CutWords, PATCH_ID, Segment, Sequence};
pub use sequencer::Sequencer;
pub use vocabulary::{Vocabulary, VocabularyError};
