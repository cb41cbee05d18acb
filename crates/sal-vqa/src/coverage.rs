//! How much of a data set can be answered by copying from its OCR.

use std::collections::{HashMap, HashSet};

use rayon::prelude::*;
use sal_data::Record;
use sal_metrics::normalize_answer;

/// Counts over a set of questions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Coverage {
    /// The distinct images.
    pub images: usize,
    /// Those with no OCR words.
    pub images_without_words: usize,
    /// The questions that have answers.
    pub answered: usize,
    /// Those with an answer whose every word is in the OCR, once both are normalised as for TextVQA's accuracy.
    pub answers_in_ocr: usize,
}

impl Coverage {
    /// Counts them.
    pub fn of(records: &[Record]) -> Self {
        let images: HashMap<_, _> =
            records.iter().map(|record| (&record.image, record.words.is_empty())).collect();
        let in_ocr = |record: &&Record| {
            let texts: Vec<String> = record.words.iter().map(|word| normalize_answer(&word.text)).collect();
            let seen: HashSet<&str> = texts.iter().flat_map(|text| text.split_whitespace()).collect();
            let mut answers = record.answers.iter().map(|answer| normalize_answer(answer));
            answers
                .any(|answer| !answer.is_empty() && answer.split_whitespace().all(|word| seen.contains(word)))
        };
        Self {
            images: images.len(),
            images_without_words: images.values().filter(|&&empty| empty).count(),
            answered: records.iter().filter(|record| !record.answers.is_empty()).count(),
            answers_in_ocr: records.par_iter().filter(in_ocr).count(),
        }
    }
}
