//! The SciCap challenge's scores, and the choice of a caption by consensus.

mod bleu;
mod curve;
mod length;
mod normalized;
mod overlap;
mod rouge;
mod sentences;
mod sets;

pub use bleu::bleu4;
pub use curve::random_baseline;
pub use length::caption_length;
pub use normalized::NormalizedRouge2;
pub use rouge::{Rouge, rouge};
pub use sets::{CaptionScores, MAX_TEXT_BYTES, mean_rouge, score_captions};
