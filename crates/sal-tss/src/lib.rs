//! Text Semantic Separation (TSS): a question, OCR words and objects as one token sequence.
//!
//! ```
//! use sal_tss::{Segment, Sequencer, TssConfig, Vocabulary, VocabularyError};
//!
//! // A stand-in for a real tokenizer, with one token a word.
//! const PIECES: [&str; 8] =
//!     ["</s>", "<extra_id_0>", "question:", "context:", "objects:", "what?", "stop", "exit"];
//! struct Toy;
//! impl Vocabulary for Toy {
//!     fn encode(&self, text: &str) -> Result<Vec<u32>, VocabularyError> {
//!         Ok(vec![self.token_id(text).ok_or("unknown word")?])
//!     }
//!     fn token_id(&self, name: &str) -> Option<u32> {
//!         PIECES.iter().position(|piece| *piece == name).map(|id| id as u32)
//!     }
//! }
//!
//! let sequencer = Sequencer::new(TssConfig::default(), Toy)?;
//! let no_objects: [&str; 0] = [];
//! let sequence = sequencer.sequence("What?", ["STOP", "exit"], no_objects)?;
//!
//! let pieces: Vec<_> = sequence.ids.iter().map(|&id| PIECES[id as usize]).collect();
//! assert_eq!(
//!     pieces.join(" "),
//!     "question: what? </s> context: <extra_id_0> stop <extra_id_0> exit <extra_id_0>"
//! );
//!
//! // Each piece of a word, and its separator, points back at the word, and so at its box.
//! let boxes = [[0.1, 0.1, 0.3, 0.2], [0.6, 0.7, 0.8, 0.8]];
//! let token_boxes: Vec<_> = sequence.words_in(Segment::Ocr).map(|word| Some(boxes[word?])).collect();
//! assert_eq!(token_boxes[4..], [None, Some(boxes[0]), Some(boxes[0]), Some(boxes[1]), Some(boxes[1])]);
//! # Ok::<(), sal_tss::TssError>(())
//! ```
//!
//! # The sequence
//!
//! Words scattered over a scene are not a sentence, so *Separate and Locate* (SaL, section 3.2) tokenises
//! each alone and ends it with a separator, which the paper calls `<context>`.
//!
//! | Segment | Tokens | Default budget | Present |
//! | --- | --- | --- | --- |
//! | Question | `question:`, the question, `</s>` | 45 | Always |
//! | OCR | `context:`, a separator, then each word and a separator | 350 | Even with no words |
//! | Objects | `objects:`, a separator, then each label and a separator | 250 | If it would hold a label |
//! | Patches | One placeholder for each image patch | | After [`Sequence::append_patches`] |
//!
//! A budget counts every token of its segment. Unlike the authors' code, this crate puts no padding between
//! segments, cuts only between words, and reports the [words it cut](Sequence::cut).
//!
//! # The paper's ablations
//!
//! | Table | Compares | Setting |
//! | --- | --- | --- |
//! | 3, 6 | TSS, no separation, Tag, Index | [`TssConfig::separation`] |
//! | 4, 5 | With and without OCR text and object labels | [`TssConfig::ocr`], [`TssConfig::objects`] |
//! | 4 | ViT patches | [`Sequence::append_patches`] |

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
