//! Average normalised Levenshtein similarity (Biten et al. 2019).

use crate::normalize::is_python_space;

const THRESHOLD: f64 = 0.5;

/// ANLS of one prediction, from 0 to 1: the best over `answers` of `1 - edits / longer length`.
///
/// Texts are lower-cased and trimmed, and compared by code point. A similarity below 0.5 becomes 0, and
/// exactly 0.5 stays. Two empty texts score 1. With no answers the score is 0.
///
/// Time is linear in the prediction's length and quadratic in an answer's.
pub fn anls(prediction: &str, answers: &[impl AsRef<str>]) -> f64 {
    let prediction = code_points(prediction);
    answers.iter().map(|answer| similarity(&prediction, &code_points(answer.as_ref()))).fold(0.0, f64::max)
}

fn code_points(text: &str) -> Vec<char> {
    text.to_lowercase().trim_matches(is_python_space).chars().collect()
}

fn similarity(a: &Vec<char>, b: &Vec<char>) -> f64 {
    if a == b {
        return 1.0;
    }
    let longer = a.len().max(b.len());
    let after = |edits: usize| 1.0 - edits as f64 / longer as f64;
    // It takes at least as many edits as the lengths differ by.
    if after(a.len().abs_diff(b.len())) < THRESHOLD {
        return 0.0;
    }
    let similarity = after(strsim::generic_levenshtein(a, b));
    if similarity < THRESHOLD { 0.0 } else { similarity }
}
