//! Splits scientific prose into sentences.

/// Words whose full stop does not end a sentence, in lower case.
const ABBREVIATIONS: [&str; 38] = [
    "al", "alg", "app", "approx", "ca", "cf", "ch", "chap", "def", "dr", "e.g", "eg", "eq", "eqn", "eqns",
    "eqs", "fig", "figs", "i.e", "ie", "mr", "mrs", "pp", "prof", "prop", "ref", "refs", "sec", "secs",
    "sect", "supp", "suppl", "tab", "tabs", "thm", "viz", "vs", "w.r.t",
];
/// Words whose full stop does not end a sentence if a number follows.
const BEFORE_NUMBERS: [&str; 6] = ["no", "nos", "p", "vol", "ver", "exp"];
const OPENERS: [char; 7] = ['(', '[', '{', '"', '\'', '“', '‘'];
const CLOSERS: [char; 7] = [')', ']', '}', '"', '\'', '”', '’'];

/// The sentences of `text`, as trimmed slices of it.
///
/// A sentence ends at `.`, `?` or `!` before white space, unless the next word is all in lower case or the
/// stop belongs to an abbreviation or to initials.
///
/// ```
/// let text = "Li et al. (2020) reach 0.5, e.g. in Fig. 2. We do not.";
/// assert_eq!(sal_refine::sentences(text), ["Li et al. (2020) reach 0.5, e.g. in Fig. 2.", "We do not."]);
/// ```
pub fn sentences(text: &str) -> Vec<&str> {
    let offset = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
    let (mut found, mut start, mut previous) = (Vec::new(), 0, "");
    let mut words = text.split_whitespace().peekable();
    while let Some(word) = words.next() {
        if words.peek().is_none_or(|next| ends_sentence(previous, word, next)) {
            let end = offset(word) + word.len();
            found.push(text[start..end].trim_start());
            (start, previous) = (end, "");
        } else {
            previous = word;
        }
    }
    found
}

fn ends_sentence(previous: &str, word: &str, next: &str) -> bool {
    let bare = word.trim_end_matches(CLOSERS);
    let Some(stem) = bare.strip_suffix(['.', '?', '!']) else { return false };
    // "mRNA" can start a sentence, but "coli" and "(see" cannot.
    let opening = next.trim_start_matches(OPENERS);
    if opening.starts_with(char::is_lowercase) && !opening.contains(char::is_uppercase)
        || next.starts_with([',', ';', ':', '.', ')', ']'])
    {
        return false;
    }
    if bare.len() < word.len() || !bare.ends_with('.') {
        return true;
    }
    let stem = stem.rsplit(|c: char| !c.is_alphanumeric() && c != '.').next().unwrap_or(stem);
    // "inset.Fig." ends in an abbreviation too.
    let last = stem.rsplit('.').next().unwrap_or(stem);
    let among =
        |list: &[&str]| list.iter().any(|w| w.eq_ignore_ascii_case(stem) || w.eq_ignore_ascii_case(last));
    let before_number = next.starts_with(|c: char| c.is_ascii_digit());
    // A lone capital is more often a variable than an initial, so it takes a second one or "by" to be one.
    let is_name = is_initial(word) && (is_initial(previous) || is_initial(next) || previous == "by");
    !(among(&ABBREVIATIONS) || before_number && among(&BEFORE_NUMBERS) || is_name)
}

fn is_initial(word: &str) -> bool {
    matches!(word.as_bytes(), [b'A'..=b'Z', b'.'])
}
