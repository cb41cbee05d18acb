//! Means over a whole set of texts.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::curve::normalize;
use super::rouge::Scorer;
use super::{Rouge, bleu4, caption_length, random_baseline};
use crate::{MetricsError, Result};

/// The longest text that a set may hold, 1 MiB, since ROUGE-L's time grows with the product of two lengths.
pub const MAX_TEXT_BYTES: usize = 1 << 20;

/// Each thread stems the words that it meets for itself, which fewer pairs than this do not repay.
const MIN_PAIRS_PER_THREAD: usize = 256;

/// The SciCap challenge's scores over a set of captions, unrounded.
///
/// A normalised score is the raw one over the [curve](random_baseline) at `mean_length`, or `None` where the
/// curve is not positive. Very short captions inflate it, so report it with the raw score and the length.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CaptionScores {
    /// The number of captions.
    pub count: usize,
    /// Mean ROUGE-1 F1, from 0 to 1.
    pub rouge1: f64,
    /// Mean ROUGE-2 F1, from 0 to 1.
    pub rouge2: f64,
    /// Mean ROUGE-L F1, from 0 to 1. Written `rougeL`.
    #[serde(rename = "rougeL")]
    pub rouge_l: f64,
    /// Normalised ROUGE-1.
    pub rouge1_normalized: Option<f64>,
    /// Normalised ROUGE-2, by which the challenge ranks.
    pub rouge2_normalized: Option<f64>,
    /// Normalised ROUGE-L. Written `rougeL_normalized`.
    #[serde(rename = "rougeL_normalized")]
    pub rouge_l_normalized: Option<f64>,
    /// Mean [`bleu4`], from 0 to 1.
    pub bleu4: f64,
    /// The predictions' mean [`caption_length`].
    pub mean_length: f64,
}

/// Mean [`rouge`](crate::rouge()) over `(prediction, reference)` pairs, the same for any number of threads.
///
/// # Errors
/// The set is empty, or a text is longer than [`MAX_TEXT_BYTES`].
pub fn mean_rouge<'p, 'r>(pairs: impl IntoIterator<Item = (&'p str, &'r str)>) -> Result<Rouge> {
    let pairs: Vec<_> = pairs.into_iter().collect();
    if pairs.is_empty() {
        return Err(MetricsError::NoTexts);
    }
    if let Some(index) = pairs.iter().position(|(a, b)| a.len().max(b.len()) > MAX_TEXT_BYTES) {
        return Err(MetricsError::TextTooLong { index });
    }
    let share = pairs.len().div_ceil(rayon::current_num_threads()).max(MIN_PAIRS_PER_THREAD);
    let scores: Vec<Rouge> = pairs
        .par_chunks(share)
        .flat_map_iter(|pairs| {
            let mut scorer = Scorer::new();
            pairs.iter().map(move |(prediction, reference)| scorer.score(prediction, reference))
        })
        .collect();
    Ok(Rouge {
        rouge1: mean(&scores, |score| score.rouge1),
        rouge2: mean(&scores, |score| score.rouge2),
        rouge_l: mean(&scores, |score| score.rouge_l),
    })
}

/// Scores `(prediction, reference)` pairs, one for each figure, as the SciCap challenge does.
///
/// # Errors
/// Those of [`mean_rouge`].
pub fn score_captions<'p, 'r>(pairs: impl IntoIterator<Item = (&'p str, &'r str)>) -> Result<CaptionScores> {
    let pairs: Vec<_> = pairs.into_iter().collect();
    let Rouge { rouge1, rouge2, rouge_l } = mean_rouge(pairs.iter().copied())?;
    let rest: Vec<(f64, usize)> = pairs
        .par_iter()
        .map(|(prediction, reference)| (bleu4(prediction, reference), caption_length(prediction)))
        .collect();
    let mean_length = mean(&rest, |&(_, length)| length as f64);
    let baseline = random_baseline(mean_length);
    Ok(CaptionScores {
        count: pairs.len(),
        rouge1,
        rouge2,
        rouge_l,
        rouge1_normalized: normalize(rouge1, baseline.rouge1),
        rouge2_normalized: normalize(rouge2, baseline.rouge2),
        rouge_l_normalized: normalize(rouge_l, baseline.rouge_l),
        bleu4: mean(&rest, |&(bleu, _)| bleu),
        mean_length,
    })
}

fn mean<T>(items: &[T], value: impl Fn(&T) -> f64) -> f64 {
    items.iter().map(value).sum::<f64>() / items.len() as f64
}
