//! A caption's length in Penn Treebank tokens, as NLTK's `word_tokenize` counts them.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::sentences::sentences;
use crate::normalize::{is_python_space, pattern};

/// Patterns that get spaces put in or around them. The order matters, since each sees the earlier spaces.
const SPACING: [(&str, &str); 9] = [
    // Opening quotes. One that is written as a backtick cannot be taken for a closing quote later.
    (r#"^"|``?|[«“‘„]"#, " ` "),
    (r#"([ (\[{<])(?:"|'')"#, "$1 ` "),
    // The sentence's last period. Any other stays with its word.
    (r#"([^.])\.([\])}>"'»”’ ]*)\s*$"#, "$1 . $2 "),
    // Commas and colons, except inside numbers.
    (r"([:,])(\D|$)", " $1 $2"),
    (r"\.\.+|[;@#$%&?!\u{2012}-\u{2015}]", " $0 "),
    (r"([^'])' ", "$1 ' "),
    (r#"[*\[\](){}<>»”’"]|--|''"#, " $0 "),
    // Endings, as in "it's" and "isn't".
    (r"([^'\s])('[smd]?)(?:\s|$)", "$1 $2 "),
    (r"([^'\s])('ll|'re|'ve|n't)(?:\s|$)", "$1 $2 "),
];

/// What follows an apostrophe that belongs to the word before it.
const ENDINGS: [&str; 8] = ["s", "m", "d", "t", "n", "ll", "re", "ve"];

/// The number of tokens that NLTK 3.10's `word_tokenize` finds in the lower-cased text.
///
/// Punctuation counts, and so does a period that NLTK takes for the end of a sentence: "Fig. 3: It's flat."
/// has eight tokens. This is the length at which [`random_baseline`](crate::random_baseline) is read.
pub fn caption_length(text: &str) -> usize {
    sentences(&text.to_lowercase()).into_iter().map(sentence_length).sum()
}

fn sentence_length(sentence: &str) -> usize {
    static RULES: LazyLock<Vec<(Regex, &str)>> =
        LazyLock::new(|| SPACING.iter().map(|&(source, spaced)| (pattern(source), spaced)).collect());
    let mut text = detach_single_quotes(sentence);
    for (rule, spaced) in RULES.iter() {
        if let Cow::Owned(changed) = rule.replace_all(&text, *spaced) {
            text = changed;
        }
    }
    split_fused_words(&text).split(is_python_space).filter(|token| !token.is_empty()).count()
}

/// Makes two tokens of each "cannot", "gonna" and the like. Only the count matters, so any two will do.
fn split_fused_words(text: &str) -> Cow<'_, str> {
    static FUSED: LazyLock<Regex> =
        LazyLock::new(|| pattern("cannot|d'ye|gimme|gonna|gotta|lemme|more'n|wanna"));
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    FUSED.replace_all(text, |found: &Captures| {
        let word = found.get_match();
        let ends = text[word.end()..]
            .chars()
            .next()
            .is_none_or(|next| if word.as_str() == "wanna" { is_python_space(next) } else { !in_word(next) });
        if ends && !text[..word.start()].ends_with(in_word) { " _ _ " } else { &text[word.range()] }
    })
}

/// Puts a space after each apostrophe that opens a quotation.
fn detach_single_quotes(sentence: &str) -> String {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w+"));
    let mut parts = sentence.split('\'');
    let mut before = parts.next().unwrap_or_default();
    let mut spaced = before.to_owned();
    for part in parts {
        let in_word = before.char_indices().next_back().is_some_and(|(at, _)| WORD.is_match(&before[at..]));
        let word = WORD.find(part).filter(|word| word.start() == 0);
        let opens = !in_word && word.is_some_and(|word| !ENDINGS.contains(&word.as_str()));
        spaced.extend([if opens { "' " } else { "'" }, part]);
        before = part;
    }
    spaced
}
