//! Typed JSON with errors that say where.

use std::fmt;
use std::io::Write;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::error::Category;

use super::split;
use super::text::{decode, read_bytes};
use crate::{DataError, Result, write_atomic};

/// Reads a JSON file, decoded as by [`read_text`](crate::read_text).
///
/// # Errors
/// Those of `read_text`; or the file is not a `T`, and the error gives the path to the field at fault.
pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T> {
    let path = path.as_ref();
    parse(path, &decode(path, &read_bytes(path)?)?)
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(path: &Path, text: &'a str) -> Result<T> {
    if text.trim_start().is_empty() {
        return Err(DataError::Empty { path: path.into(), what: "JSON: it is empty" });
    }
    serde_json::from_str(text).map_err(|source| {
        // Tracking the field costs an allocation for every key, so only a failed parse pays for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        let field = tracked.err().map(|error| error.path().to_string());
        let field = field.as_deref().unwrap_or_default().trim_end_matches(['.', '?']);
        let what = fault(&source);
        let problem = if field.is_empty() { what.to_owned() } else { format!("{what} at {field}") };
        DataError::Json { path: path.into(), problem, source }
    })
}

fn fault(error: &serde_json::Error) -> &'static str {
    match error.classify() {
        Category::Eof => "the file is cut off",
        Category::Data => "unexpected content",
        Category::Syntax | Category::Io => "invalid JSON",
    }
}

/// Writes `value` atomically, on one line.
pub(crate) fn write_json(path: &Path, value: &(impl Serialize + ?Sized)) -> Result<()> {
    write_atomic(path, |out: &mut dyn Write| {
        serde_json::to_writer(&mut *out, value)?;
        out.write_all(b"\n")
    })
}

/// Reads a list of records: `{"data": [...]}` with any other keys, or the bare list.
pub(crate) fn read_rows<T: DeserializeOwned + Send>(path: &Path) -> Result<Vec<T>> {
    let bytes = read_bytes(path)?;
    let text = decode(path, &bytes)?;
    split_rows(&text).map_or_else(|| parse_rows(path, &text), Ok)
}

/// The records of a sound file of the usual shape, parsed on all cores; otherwise `None`.
pub(crate) fn split_rows<T: DeserializeOwned + Send>(text: &str) -> Option<Vec<T>> {
    split::rows(text, 1 << 18)
}

/// The records of any list that [`read_rows`] takes, or the error, from one pass in order.
pub(crate) fn parse_rows<T: DeserializeOwned>(path: &Path, text: &str) -> Result<Vec<T>> {
    parse(path, text).map(|Rows(rows)| rows)
}

/// Parses JSON Lines: records one after the other, with any white space between them.
pub(crate) fn parse_lines<T: DeserializeOwned>(path: &Path, text: &str) -> Result<Vec<T>> {
    let failed = |index: usize, source: serde_json::Error| {
        let problem = format!("{} at record {}", fault(&source), index + 1);
        DataError::Json { path: path.into(), problem, source }
    };
    let rows = serde_json::Deserializer::from_str(text).into_iter().enumerate();
    rows.map(|(index, row)| row.map_err(|source| failed(index, source))).collect()
}

struct Rows<T>(Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Rows<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(RowsVisitor(PhantomData)).map(Rows)
    }
}

struct RowsVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for RowsVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of records, or an object with that list under `data`")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, rows: A) -> std::result::Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(rows))
    }

    fn visit_map<A: MapAccess<'de>>(self, file: A) -> std::result::Result<Vec<T>, A::Error> {
        #[derive(Deserialize)]
        struct Wrapped<T> {
            data: Vec<T>,
        }
        Wrapped::deserialize(MapAccessDeserializer::new(file)).map(|file| file.data)
    }
}
