//! Refinement without a model.

use crate::hash::Hasher;
use crate::refiner::join;
use crate::{Label, Refiner, Result, labels, most_named, sentences};

/// Keeps the sentences that name the figure, and their neighbours in the same paragraph.
///
/// The figure is the one [`most_named`] in the mentions. If there is none, or no sentence names it, the
/// paragraphs stay as they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ExtractiveRefiner {
    /// The sentences kept on each side of one that names the figure.
    pub neighbours: usize,
}

impl ExtractiveRefiner {
    pub(crate) fn extract(self, label: Option<&Label>, paragraphs: &[String]) -> String {
        let Some(label) = label else { return join(paragraphs) };
        let mut kept = Vec::new();
        for paragraph in paragraphs {
            let sentences = sentences(paragraph);
            let mut done = 0;
            for at in (0..sentences.len()).filter(|&at| labels(sentences[at]).contains(label)) {
                let start = at.saturating_sub(self.neighbours).max(done);
                done = (at + 1).saturating_add(self.neighbours).min(sentences.len());
                kept.extend_from_slice(&sentences[start..done]);
            }
        }
        if kept.is_empty() { join(paragraphs) } else { kept.join(" ") }
    }
}

impl Refiner for ExtractiveRefiner {
    fn refine(&self, mentions: &[String], paragraphs: &[String]) -> Result<String> {
        Ok(self.extract(most_named(mentions).as_ref(), paragraphs))
    }

    fn fingerprint(&self) -> String {
        Hasher::default().part("extractive").number(self.neighbours as u64).finish()
    }
}
