//! Finds the figures and tables that a text names.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

/// A range wider than this names only its two ends.
const MAX_RANGE: usize = 20;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the patterns in this file are valid")
}

/// Word boundaries are ASCII throughout: Unicode ones put `regex` on its slow path.
static KEYWORD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?xi) (?-u:\b)
        (?: (?<supplementary> supplementary | supplemental | suppl?\.? ) \s*
          | (?<extended> extended \s+ data ) \s*
          | appendix \s* (?<appendix> [0-9]{1,3} ) \s* [-–—] \s* )?
        (?: fig (?:ure)? | (?<table> tab (?:le)? ) ) (?<plural> s )? \.? [\s~]*",
    )
});
/// `3`, `S3`, `A.1` or `2.4`, with a panel's letter if there is one; or a Roman numeral.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^ (?: 0* (?<arabic> (?: [A-Z]\.? )? [0-9]{1,3} (?: \.[0-9]{1,3} ){0,3} ) (?: [a-zA-Z]{1,4} [0-9]? )?
                   | (?<roman> [IVX]{1,7} ) [a-h]? ) (?-u:\b)",
    )
});
/// What follows the number in `3(a)`, `3A–C`, `3a,b` and `3(a) and (b)`.
static PANELS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^ (?: ['’′]
                   | (?: \s? [-–,] | \s and )? \s? \( [a-zA-Z] (?: \s? [-–,] \s? [a-zA-Z] )* \)
                   | [-–,] [a-zA-Z] (?-u:\b) )*",
    )
});
/// eLife's parts of a figure. Only a supplement is itself a figure.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?xi) ^ \s? [-–—]{1,2} \s?
        (?: (?<supplement> (?: figure \s )? supplement (?<plural> s )? ) | source \s (?: data | code ) | video s? )
        \s*",
    )
});
static SEPARATOR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^ \s* (?: (?<range> --? | – | to \s | through \s ) | (?<and> ,? \s* (?: and | or | & ) ) | , ) \s*",
    )
});

/// A figure or a table, however a text spells it: "FIG. 3b" and "figure 3" are both `Figure 3`.
///
/// Panels are dropped. `Figure S3`, `Supplementary Figure 3` and `Figure 3—figure supplement 1` are figures
/// of their own. Roman numerals stay Roman.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Label {
    series: Series,
    is_table: bool,
    number: String,
    supplement: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Series {
    Main,
    Supplementary,
    ExtendedData,
    Appendix(u16),
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = if self.is_table { "Table" } else { "Figure" };
        match self.series {
            Series::Main => write!(f, "{word}"),
            Series::Supplementary => write!(f, "Supplementary {word}"),
            Series::ExtendedData => write!(f, "Extended Data {word}"),
            Series::Appendix(number) => write!(f, "Appendix {number}—{}", word.to_lowercase()),
        }?;
        write!(f, " {}", self.number)?;
        self.supplement.iter().try_for_each(|number| write!(f, "—figure supplement {number}"))
    }
}

/// The figure or table that `mentions` name most often. A tie goes to a figure, and then to the first named.
///
/// ```
/// let label = sal_refine::most_named(&["Figures 2 and 3 agree.", "See FIG. 3b and Table II."]);
/// assert_eq!(label.unwrap().to_string(), "Figure 3");
/// ```
pub fn most_named(mentions: &[impl AsRef<str>]) -> Option<Label> {
    let mut tally = HashMap::new();
    for (order, label) in mentions.iter().flat_map(|mention| labels(mention.as_ref())).enumerate() {
        tally.entry(label).or_insert((0_usize, order)).0 += 1;
    }
    let best =
        tally.into_iter().max_by_key(|(label, (count, first))| (*count, !label.is_table, Reverse(*first)));
    best.map(|(label, _)| label)
}

/// Every figure and table that `text` names, in order, with lists and ranges spelt out.
///
/// One reference names a figure once, even if it lists several of its panels.
pub fn labels(text: &str) -> Vec<Label> {
    let (mut found, mut at) = (Vec::new(), 0);
    while let Some(keyword) = KEYWORD.captures_at(text, at) {
        let has = |group| keyword.name(group).is_some();
        let series = match keyword.name("appendix").and_then(|number| number.as_str().parse().ok()) {
            Some(number) => Series::Appendix(number),
            None if has("supplementary") => Series::Supplementary,
            None if has("extended") => Series::ExtendedData,
            None => Series::Main,
        };
        let label = |number: String, supplement| {
            // "Supplementary Figure S2" is "Figure S2".
            let is_repeated = series == Series::Supplementary && number.starts_with('S');
            let series = if is_repeated { Series::Main } else { series };
            Label { series, is_table: has("table"), number, supplement }
        };
        let mut rest = &text[keyword.get_match().end()..];
        let mut listed = numbers(&mut rest, has("plural"));
        let mut supplements = Vec::new();
        if let Some(part) = PART.captures(rest)
            && let Some(parent) = listed.pop()
        {
            rest = &rest[part.get_match().end()..];
            let parts = numbers(&mut rest, part.name("plural").is_some());
            if part.name("supplement").is_some() {
                supplements.extend(parts.into_iter().map(|part| label(parent.clone(), Some(part))));
            }
        }
        found.extend(listed.into_iter().map(|number| label(number, None)).chain(supplements));
        at = text.len() - rest.len();
    }
    found
}

/// Takes a list such as `2, 4a and 6–8` from the start of `rest`.
///
/// After a singular keyword, a bare comma ends the list: "in Fig. 2, 30 runs fail".
fn numbers(rest: &mut &str, plural: bool) -> Vec<String> {
    let Some(mut last) = number(rest) else { return Vec::new() };
    let mut listed = vec![last.to_owned()];
    while let Some(separator) = SEPARATOR.captures(rest) {
        let mut after = &rest[separator.get_match().end()..];
        let Some(next) = number(&mut after).filter(|next| same_style(last, next)) else { break };
        match (separator.name("range"), separator.name("and")) {
            (Some(_), _) => match between(last, next) {
                Some(inner) => listed.extend(inner),
                None if plural || next == last => {}
                None => break,
            },
            (None, None) if !plural && next != last => break,
            _ => {}
        }
        listed.push(next.to_owned());
        (*rest, last) = (after, next);
    }
    let mut seen = HashSet::new();
    listed.retain(|number| seen.insert(number.clone()));
    listed
}

/// Takes one number and its panels from the start of `rest`.
fn number<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let found = NUMBER.captures(rest)?;
    *rest = &rest[found.get_match().end()..];
    // The "-V" of "III-V" is no panel.
    if let Some(roman) = found.name("roman") {
        return Some(roman.as_str());
    }
    *rest = &rest[PANELS.find(rest).map_or(0, |panels| panels.end())..];
    Some(found.name("arabic")?.as_str())
}

/// Tells a further label from the "I" of "Fig. 2 and I think" and the "0.5" of "Fig. 2 and 0.5 mm".
fn same_style(a: &str, b: &str) -> bool {
    let style = |number: &str| (roman_value(number).is_some(), number.contains('.'));
    style(a) == style(b)
}

/// The numbers strictly between the ends of a range, or `None` if it is no short rising range.
fn between(first: &str, last: &str) -> Option<Vec<String>> {
    let inner = |from: usize, to: usize| (from < to && to - from <= MAX_RANGE).then_some(from + 1..to);
    if let Some((from, to)) = roman_value(first).zip(roman_value(last)) {
        return Some(inner(from, to)?.map(roman).collect());
    }
    let [(prefix, from), (last_prefix, to)] = [first, last]
        .map(|number| number.split_at(number.trim_end_matches(|c: char| c.is_ascii_digit()).len()));
    let inner = inner(from.parse().ok()?, to.parse().ok()?).filter(|_| prefix == last_prefix)?;
    Some(inner.map(|number| format!("{prefix}{number}")).collect())
}

const ROMAN_UNITS: [&str; 10] = ["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"];

fn roman(value: usize) -> String {
    "X".repeat(value / 10) + ROMAN_UNITS[value % 10]
}

fn roman_value(numeral: &str) -> Option<usize> {
    let units = numeral.trim_start_matches('X');
    Some(10 * (numeral.len() - units.len()) + ROMAN_UNITS.iter().position(|&known| known == units)?)
}
