//! Figures and captions as token ids.

use rayon::prelude::*;
use sal_data::{Figure, Tokenizer};

use crate::{InputSettings, Result};

/// A tokenizer, and the special tokens that its model expects around a text.
#[derive(Clone)]
pub(crate) struct Encoder {
    pub tokenizer: Tokenizer,
    opening: Vec<u32>,
    end: u32,
}

/// What a set of figures became.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The figures.
    pub figures: usize,
    /// Their input tokens.
    pub tokens: usize,
    /// How many had their OCR, their mentions and their paragraph cut to its budget.
    pub cut: [usize; 3],
}

impl Encoder {
    pub fn new(tokenizer: Tokenizer, end: u32) -> Result<Self> {
        let mut opening = tokenizer.encode_with_special("")?;
        opening.retain(|&token| token != end);
        Ok(Self { tokenizer, opening, end })
    }

    /// The special tokens in every sequence.
    pub fn overhead(&self) -> usize {
        self.opening.len() + 1
    }

    /// The first `budget` tokens of `text`, and whether there were more.
    fn start_of(&self, text: &str, budget: usize) -> Result<(Vec<u32>, bool)> {
        let start = self.tokenizer.truncate(text, budget.saturating_add(1))?;
        let mut ids = self.tokenizer.encode(start)?;
        let cut = ids.len() > budget || start.len() < text.len();
        ids.truncate(budget);
        Ok((ids, cut))
    }

    /// A caption's labels, at most `budget` with the special tokens.
    pub fn caption(&self, text: &str, budget: usize) -> Result<Vec<u32>> {
        let (ids, _) = self.start_of(text.trim(), budget.saturating_sub(self.overhead()))?;
        Ok([&self.opening[..], &ids, &[self.end]].concat())
    }

    /// `ocr: .. mentions: .. paragraph: ..`, each within its own budget. A part that a figure lacks
    /// is left out with its heading.
    fn figure(&self, figure: &Figure, budgets: &InputSettings) -> Result<(Vec<u32>, [bool; 3])> {
        let parts = [
            ("ocr", &figure.ocr, budgets.ocr_tokens),
            ("mentions", &figure.mentions, budgets.mention_tokens),
            ("paragraph", &figure.paragraphs, budgets.paragraph_tokens),
        ];
        let (mut ids, mut cuts) = (self.opening.clone(), [false; 3]);
        for ((heading, texts, budget), cut) in parts.into_iter().zip(&mut cuts) {
            if budget > 0 && !texts.is_empty() {
                let part;
                (part, *cut) = self.start_of(&format!(" {heading}: {}", texts.join(" ")), budget)?;
                ids.extend(part);
            }
        }
        ids.push(self.end);
        Ok((ids, cuts))
    }

    pub fn figures(&self, figures: &[Figure], budgets: &InputSettings) -> Result<(Vec<Vec<u32>>, Summary)> {
        let encoded =
            figures.par_iter().map(|figure| self.figure(figure, budgets)).collect::<Result<Vec<_>>>()?;
        let summary = Summary {
            figures: figures.len(),
            tokens: encoded.iter().map(|(ids, _)| ids.len()).sum(),
            cut: [0, 1, 2].map(|part| encoded.iter().filter(|(_, cut)| cut[part]).count()),
        };
        Ok((encoded.into_iter().map(|(ids, _)| ids).collect(), summary))
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { figures, tokens, cut: [ocr, mentions, paragraph] } = self;
        let mean = tokens / figures.max(&1);
        write!(
            f,
            "{figures} figures of {mean} tokens on average; cut: {ocr} OCR, {mentions} mentions, {paragraph} paragraphs"
        )
    }
}
