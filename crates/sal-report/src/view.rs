//! What the sections share: texts and numbers as the page writes them, and the choice of examples.

use std::path::Path;

use sal_data::Id;
use serde::Serialize;

/// The most characters shown of an id, a name or an OCR word.
pub(crate) const NAME_CHARS: usize = 120;

/// A headline figure.
#[derive(Serialize)]
pub(crate) struct Tile {
    label: String,
    value: String,
    note: String,
}

impl Tile {
    pub fn new(label: &str, value: String, note: impl Into<String>) -> Self {
        Self { label: label.into(), value, note: note.into() }
    }
}

/// At most `limit` characters of `text`. Controls, which a browser would drop or hide, become U+FFFD.
pub(crate) fn clip(text: &str, limit: usize) -> String {
    let hidden = |c: char| c.is_control() && !c.is_whitespace();
    let mut chars = text.chars().map(|c| if hidden(c) { char::REPLACEMENT_CHARACTER } else { c });
    let mut shown: String = chars.by_ref().take(limit).collect();
    shown.extend(chars.next().map(|_| '…'));
    shown
}

/// The last part of a path, so that a page does not tell where its files were.
pub(crate) fn file_name(path: &Path) -> String {
    let last = path.components().next_back();
    clip(&last.map(|part| part.as_os_str().to_string_lossy()).unwrap_or_default(), NAME_CHARS)
}

/// An id, or its last part if it is an absolute path on any system.
pub(crate) fn id_name(id: &Id) -> String {
    let text = id.as_str();
    let absolute = matches!(text.as_bytes(), [b'/' | b'\\' | b'~', ..] | [_, b':', b'/' | b'\\', ..]);
    let last = text.rsplit(['/', '\\']).find(|part| !part.is_empty());
    clip(last.filter(|_| absolute).unwrap_or(text), NAME_CHARS)
}

/// A whole number with commas between its thousands.
pub(crate) fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// A count with its noun, such as "1 step" or "24,000 steps".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count as u64), if count == 1 { "" } else { "s" })
}

/// A measured value, to three significant digits or the nearest whole number.
pub(crate) fn rounded(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size @ 1e-3..100.0 => format!("{value:.*}", (2.0 - size.log10().floor()) as usize),
        100.0..1e9 if value > 0.0 => grouped(value.round() as u64),
        _ => format!("{value:.2e}"),
    }
}

/// A coordinate or a percentage, to two decimals.
pub(crate) fn place(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// Up to `count` of `items` at even intervals, with the first and the last among them.
pub(crate) fn spread<T>(items: &[T], count: usize) -> Vec<&T> {
    let count = count.min(items.len());
    (0..count).map(|index| &items[index * (items.len() - 1) / (count - 1).max(1)]).collect()
}
