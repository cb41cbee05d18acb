//! Parses a long JSON list on all cores.
//!
//! Where a row starts can only be known by parsing all that is before it. So the cuts are guesses, and the
//! result counts only if each piece ends exactly where the next one was guessed to start.
//!
//! Nothing here refers to the rest of the crate, so that a fuzzer in `fuzz/` can include it by path.

use memchr::memmem;
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Deserializer;

/// How far into a file the list may start, and how much may follow it.
const MAX_MARGIN: usize = 1 << 16;

/// The objects in `[...]` or `{"data": [...]}`, parsed in pieces of about `piece_bytes`.
///
/// `None` says nothing about the text: it may be malformed, or only of a shape that was not foreseen.
pub(crate) fn rows<'a, T: Deserialize<'a> + Send>(text: &'a str, piece_bytes: usize) -> Option<Vec<T>> {
    let bytes = text.as_bytes();
    let wrapped = *bytes.get(skip_space(bytes, 0))? != b'[';
    let key = if wrapped { memmem::find(&bytes[..bytes.len().min(MAX_MARGIN)], b"\"data\"")? } else { 0 };
    let open = key + memchr::memchr(b'[', &bytes[key..])? + 1;
    let before = &text[..open];
    if wrapped && (open > MAX_MARGIN || data(&format!("{before}0]}}"))? != 1) {
        return None;
    }

    // Rows tend to start alike, up to their first colon.
    let first = skip_space(bytes, open);
    let opening = &bytes[first..=first + memchr::memchr(b':', &bytes[first..])?];
    if opening[0] != b'{' {
        return None;
    }
    let finder = memmem::Finder::new(opening);
    let mut starts = vec![first];
    while let Some(from) = starts.last().map(|start| start + piece_bytes.max(1))
        && let Some(found) = bytes.get(from..).and_then(|rest| finder.find(rest))
    {
        starts.push(from + found);
    }

    let piece = |(index, &start): (usize, &usize)| piece(text, start, starts.get(index + 1).copied());
    let pieces: Vec<(Vec<T>, usize)> = starts.par_iter().enumerate().map(piece).collect::<Option<_>>()?;
    let after = &text[pieces.last()?.1..];
    let closed = match wrapped {
        true => after.len() <= MAX_MARGIN && data(&format!("{before}{after}"))? == 0,
        false => skip_space(after.as_bytes(), 1) == after.len(),
    };
    let mut rows = Vec::with_capacity(pieces.iter().map(|(rows, _)| rows.len()).sum());
    pieces.into_iter().for_each(|(piece, _)| rows.extend(piece));
    closed.then_some(rows)
}

/// The rows from `at` on, and where they end: at `next`, or for the last piece at the closing bracket.
fn piece<'a, T: Deserialize<'a>>(
    text: &'a str,
    mut at: usize,
    next: Option<usize>,
) -> Option<(Vec<T>, usize)> {
    let (bytes, mut rows) = (text.as_bytes(), Vec::new());
    while next.is_none_or(|next| at < next) {
        let mut values = Deserializer::from_str(&text[at..next.unwrap_or(text.len())]).into_iter();
        rows.push(values.next()?.ok()?);
        at = skip_space(bytes, at + values.byte_offset());
        match bytes.get(at)? {
            b',' => at = skip_space(bytes, at + 1),
            b']' if next.is_none() => return Some((rows, at)),
            _ => return None,
        }
    }
    (next == Some(at)).then_some((rows, at))
}

fn skip_space(bytes: &[u8], at: usize) -> usize {
    at + bytes[at..].iter().take_while(|byte| b" \t\r\n".contains(byte)).count()
}

/// The length of the list under `data`, if `object` is valid JSON and has one.
fn data(object: &str) -> Option<usize> {
    #[derive(Deserialize)]
    struct Wrapped {
        data: Vec<IgnoredAny>,
    }
    serde_json::from_str(object).ok().map(|Wrapped { data }| data.len())
}
