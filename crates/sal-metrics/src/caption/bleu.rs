//! Sentence BLEU (Papineni et al. 2002).

use super::overlap::shared;
use crate::normalize::is_python_space;

const ORDER: usize = 4;

/// Unsmoothed BLEU-4 of one prediction, from 0 to 1, on lower-cased texts split at white space.
///
/// It is 0 unless the texts share a run of four words. NLTK's `sentence_bleu` gives under 1e-76 there.
pub fn bleu4(prediction: &str, reference: &str) -> f64 {
    let (prediction, reference) = (prediction.to_lowercase(), reference.to_lowercase());
    let (prediction, reference) = (words(&prediction), words(&reference));
    let mut precisions = 1.0;
    for size in (1..=ORDER).rev() {
        let predicted = sorted_runs(&prediction, size);
        match shared(&predicted, &sorted_runs(&reference, size)) {
            0 => return 0.0,
            count => precisions *= count as f64 / predicted.len() as f64,
        }
    }
    let brevity = (1.0 - reference.len() as f64 / prediction.len() as f64).min(0.0).exp();
    brevity * precisions.powf(1.0 / ORDER as f64)
}

fn words(text: &str) -> Vec<&str> {
    text.split(is_python_space).filter(|word| !word.is_empty()).collect()
}

fn sorted_runs<'a>(words: &'a [&'a str], size: usize) -> Vec<&'a [&'a str]> {
    let mut runs: Vec<_> = words.windows(size).collect();
    runs.sort_unstable();
    runs
}
