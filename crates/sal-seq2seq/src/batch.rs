//! Packed batches: the sequences' tokens end to end, and their lengths. There is no padding.

use std::ops::Range;

use candle_core::{Result, Tensor, bail};
use sal_kernels::Key;
use sal_kernels::attention::{Bias, Codes};
use sal_kernels::dropout::Places;
use sal_kernels::loss::Targets;
use sal_kernels::rows::Indices;

use crate::DropoutRates;

/// The most tokens in one sequence. Attention's time grows with the square of it.
pub const MAX_SEQUENCE_TOKENS: usize = 32_768;

/// Sequences of token ids.
#[derive(Clone, Debug)]
pub struct Tokens {
    ids: Indices,
    lengths: Vec<usize>,
}

impl Tokens {
    /// Packs the sequences in order.
    pub fn new(sequences: impl IntoIterator<Item = impl AsRef<[u32]>>) -> Self {
        let (mut ids, mut lengths) = (Vec::new(), Vec::new());
        for sequence in sequences {
            ids.extend_from_slice(sequence.as_ref());
            lengths.push(sequence.as_ref().len());
        }
        Self { ids: ids.into_iter().collect(), lengths }
    }

    /// All the ids, end to end.
    pub fn ids(&self) -> &Indices {
        &self.ids
    }

    /// The tokens in each sequence.
    pub fn lengths(&self) -> &[usize] {
        &self.lengths
    }
}

/// The encoder's input.
#[derive(Clone, Debug)]
pub struct Source {
    /// `[tokens, width]`, f32.
    pub embeddings: Tensor,
    /// The tokens in each sequence.
    pub lengths: Vec<usize>,
    /// Each token's position, if not 0, 1, 2 and so on within its sequence.
    pub positions: Option<Codes>,
    /// Added to the model's own bias in every encoder layer.
    pub bias: Option<Bias>,
}

impl Source {
    /// With ordinary positions and no extra bias.
    pub fn new(embeddings: Tensor, lengths: Vec<usize>) -> Self {
        Self { embeddings, lengths, positions: None, bias: None }
    }
}

/// What the decoder should produce, for teacher forcing.
#[derive(Clone, Debug)]
pub struct Target {
    /// The tokens to predict, each sequence's end token included.
    pub labels: Tokens,
    /// The source sequence that each answers. Several may share one, and with it one encoder pass
    /// and one set of cross-attention keys.
    pub sources: Vec<usize>,
}

impl Target {
    /// One sequence for each source, in order.
    pub fn new(labels: Tokens) -> Self {
        Self { sources: (0..labels.lengths.len()).collect(), labels }
    }

    /// The labels, as targets for a loss.
    pub fn one_hot(&self) -> Targets {
        Targets::one_hot(self.labels.ids.values().iter().copied())
    }

    /// The decoder's input: each sequence moved one place right, behind `start`.
    pub(crate) fn shifted(&self, start: u32) -> Indices {
        let ids = self.labels.ids.values();
        let shift = |range: Range<usize>| {
            [start].into_iter().chain(ids[range.clone()].iter().copied()).take(range.len())
        };
        ranges(&self.labels.lengths).flat_map(shift).collect()
    }
}

/// What decides a training step's dropout.
#[derive(Clone, Debug)]
pub struct Noise {
    /// Names the seed and the step.
    pub key: Key,
    /// An identity for each source sequence, so that its masks are the same in any batch.
    pub examples: Vec<u64>,
    /// How much to drop.
    pub rates: DropoutRates,
}

impl Noise {
    /// The places of the source's tokens, given its lengths.
    pub fn source_places(&self, lengths: &[usize]) -> Result<Places> {
        if self.examples.len() != lengths.len() {
            bail!("dropout has {} examples for {} sequences", self.examples.len(), lengths.len());
        }
        Ok(Places::new(self.examples.iter().copied().zip(lengths.iter().copied())))
    }

    /// The places of the source's tokens, and then of `count` globals for each sequence.
    pub(crate) fn places_with_globals(&self, lengths: &[usize], count: usize) -> Places {
        let globals = self.examples.iter().map(|example| (!example, count));
        Places::new(self.examples.iter().copied().zip(lengths.iter().copied()).chain(globals))
    }

    /// Targets of one source are told apart by their order.
    pub(crate) fn target_places(&self, target: &Target) -> Places {
        let mut seen = vec![0u64; self.examples.len()];
        Places::new(target.sources.iter().zip(&target.labels.lengths).map(|(&source, &length)| {
            seen[source] += 1;
            (self.examples[source] ^ seen[source].reverse_bits(), length)
        }))
    }
}

/// The rows of each packed sequence.
pub(crate) fn ranges(lengths: &[usize]) -> impl Iterator<Item = Range<usize>> {
    lengths.iter().scan(0, |end, length| {
        *end += length;
        Some(*end - length..*end)
    })
}

/// 0, 1, 2 and so on within each sequence.
pub(crate) fn positions(lengths: &[usize]) -> Codes {
    lengths.iter().flat_map(|&length| 0..length as i32).collect()
}

pub(crate) fn check_lengths(what: &str, lengths: &[usize]) -> Result<()> {
    match lengths.iter().position(|length| !(1..=MAX_SEQUENCE_TOKENS).contains(length)) {
        Some(index) => {
            bail!("{what} {index} has {} tokens; it must have 1 to {MAX_SEQUENCE_TOKENS}", lengths[index])
        }
        None if lengths.is_empty() => bail!("a batch needs at least one {what}"),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_shift_within_each_sequence() {
        let target = Target::new(Tokens::new([vec![5, 6, 1], vec![1], vec![7, 1]]));
        assert_eq!(target.shifted(0).values(), [0, 5, 6, 0, 0, 7]);
    }
}
