//! The tokens of one example.

use std::fmt;

use crate::{MAX_SEGMENT_TOKENS, Result, TssError};

/// The placeholder id of a patch token. It is safe to look up in any embedding table, but a patch has no word
/// embedding: the model must discard that row.
pub const PATCH_ID: u32 = 0;

/// The part of the input that a token belongs to. Segments come in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Segment {
    /// The question.
    Question,
    /// Words read from the image.
    Ocr,
    /// Labels of detected objects.
    Object,
    /// Image patches.
    Patch,
}

impl fmt::Display for Segment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Question => "question",
            Self::Ocr => "OCR",
            Self::Object => "object",
            Self::Patch => "patch",
        })
    }
}

/// How many words each budget left out. Blank words, and segments that are switched off, do not count.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CutWords {
    /// Words of the question, split at white space.
    pub question: usize,
    /// OCR words.
    pub ocr: usize,
    /// Object labels.
    pub objects: usize,
}

/// One example, as parallel vectors with an entry for each token.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sequence {
    /// Token ids.
    pub ids: Vec<u32>,
    /// 1-D positions: 0, 1, 2 and so on, except for the jumps of `index` mode.
    pub positions: Vec<u32>,
    /// The segment of each token.
    pub segments: Vec<Segment>,
    /// The index of each token's word in the caller's list for that segment, or of its patch. A separator has
    /// the index of the word that it ends. The question and the prefixes have `None`.
    pub words: Vec<Option<u32>>,
    /// Where to add the separator's embedding. All false except in `tag` mode.
    pub tagged: Vec<bool>,
    /// The words that did not fit.
    pub cut: CutWords,
}

impl Sequence {
    /// The number of tokens.
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// Whether there are no tokens. A sequence from a [`Sequencer`](crate::Sequencer) has at least one.
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// For every token of the sequence, its word's index if it is in `segment`, else `None`. Use it to give
    /// each token its word's box.
    pub fn words_in(&self, segment: Segment) -> impl Iterator<Item = Option<usize>> {
        let tokens = self.segments.iter().zip(&self.words);
        tokens.map(move |(&own, word)| word.filter(|_| own == segment).map(|word| word as usize))
    }

    /// Appends the fourth segment of Table 4's ViT row: `count` tokens with the id [`PATCH_ID`], whose word
    /// indices number the patches.
    pub fn append_patches(&mut self, count: usize) -> Result<()> {
        if count > MAX_SEGMENT_TOKENS {
            return Err(TssError::TooManyPatches(count));
        }
        if self.segments.last() == Some(&Segment::Patch) {
            return Err(TssError::PatchesRepeated);
        }
        for patch in 0..count as u32 {
            self.extend(&[PATCH_ID], Segment::Patch, Some(patch), 0);
        }
        Ok(())
    }

    /// Appends untagged tokens, after skipping `gap` positions.
    pub(crate) fn extend(&mut self, ids: &[u32], segment: Segment, word: Option<u32>, gap: u32) {
        let first = self.positions.last().map_or(0, |last| last.saturating_add(1)).saturating_add(gap);
        for (offset, &id) in (0..).zip(ids) {
            self.ids.push(id);
            self.positions.push(first.saturating_add(offset));
            self.segments.push(segment);
            self.words.push(word);
            self.tagged.push(false);
        }
    }
}
