//! Which OCR words spell a prediction or an answer.

use std::collections::HashSet;

use sal_data::Word;
use sal_metrics::normalize_answer;
use serde::Serialize;

/// What an OCR word is part of. Later ones are drawn over earlier ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mark {
    Other,
    Answer,
    Predicted,
    Both,
}

/// A mark for each word. Time grows with the number of words times the length of the texts.
pub(crate) fn marks(words: &[Word], prediction: &str, answer: &str) -> Vec<Mark> {
    let keys: Vec<String> = words.iter().map(|word| key(&word.text)).collect();
    let mark = |found| match found {
        (true, true) => Mark::Both,
        (true, false) => Mark::Predicted,
        (false, true) => Mark::Answer,
        (false, false) => Mark::Other,
    };
    find(&keys, prediction).into_iter().zip(find(&keys, answer)).map(mark).collect()
}

/// A text's words as the scorer sees them, without spaces. An article, which the scorer drops, stays.
fn key(text: &str) -> String {
    let word = |word: &str| {
        let key = normalize_answer(word).replace(' ', "");
        if key.is_empty() { word.to_lowercase() } else { key }
    };
    text.split_whitespace().map(word).collect()
}

/// The runs of neighbouring words that spell all of `text` or, if there are none, each word that it has.
fn find(keys: &[String], text: &str) -> Vec<bool> {
    let parts: Vec<String> = text.split_whitespace().map(key).collect();
    let whole = parts.concat();
    let mut found = vec![false; keys.len()];
    for start in 0..keys.len() {
        if let Some(length) = spelling(&keys[start..], &whole) {
            found[start..start + length].fill(true);
        }
    }
    if found.contains(&true) {
        return found;
    }
    let parts: HashSet<String> = parts.into_iter().collect();
    keys.iter().map(|key| parts.contains(key)).collect()
}

/// How many of the first keys spell `text`, if they do.
fn spelling(keys: &[String], mut text: &str) -> Option<usize> {
    for (key, length) in keys.iter().take_while(|key| !key.is_empty()).zip(1..) {
        text = text.strip_prefix(key.as_str())?;
        if text.is_empty() {
            return Some(length);
        }
    }
    None
}
