//! A list of questions or predictions, in whichever container its file turns out to be.

use std::collections::HashMap;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::text::{decode, peek, read_bytes};
use super::{json, parquet};
use crate::python::{self, Document, Value};
use crate::{DataError, Result};

/// Whether `path` is worth trying as JSON before its real reader runs. A pipe is not, as it can be read only once;
/// nor is a NumPy file, a pickle, or a Parquet file, which may hold gigabytes of images.
pub fn may_be_json(path: &Path) -> bool {
    peek(path).is_ok_and(|start| {
        !(start.is_empty() || start.starts_with(parquet::MAGIC) || Document::recognises(&start))
    })
}

/// Reads JSON, JSON Lines, an MMF imdb, a Parquet file or a folder with one split's Parquet shards.
///
/// Of a Parquet file, only `columns` are read.
pub(crate) fn read<T: DeserializeOwned + Send>(path: &Path, columns: &[&str]) -> Result<Vec<T>> {
    if path.is_dir() {
        return parquet::read_shards(path, columns);
    }
    if peek(path)?.starts_with(parquet::MAGIC) {
        return parquet::read(path, columns);
    }
    let bytes = read_bytes(path)?;
    if Document::recognises(&bytes) {
        return imdb(bytes).map_err(|problem| DataError::format(path, problem));
    }
    let text = decode(path, &bytes)?;
    match json::split_rows(&text) {
        Some(rows) => Ok(rows),
        None if starts_with_record(&text) => json::parse_lines(path, &text),
        None => json::parse_rows(path, &text),
    }
}

fn starts_with_record(text: &str) -> bool {
    let first = serde_json::Deserializer::from_str(text).into_iter::<HashMap<String, IgnoredAny>>().next();
    first.is_some_and(|first| first.is_ok_and(|fields| fields.contains_key("question_id")))
}

fn imdb<T: DeserializeOwned>(bytes: Vec<u8>) -> std::result::Result<Vec<T>, String> {
    let document = Document::parse(bytes.into())?;
    let root = document.root();
    let Some(rows) = document.items(document.get(root, "data")?.unwrap_or(root)) else {
        return Err("it holds no list of questions".into());
    };
    let is_header = |&row: &Value| -> python::Result<bool> {
        Ok(document.get(row, "image_id")?.is_none() && document.get(row, "question_id")?.is_none())
    };
    let headers = usize::from(rows.first().map(is_header).transpose()?.unwrap_or_default());
    let row = |(index, &row): (usize, &Value)| match row {
        Value::Dict(_) => read_value(&document, row).map_err(|problem| format!("row {index}: {problem}")),
        _ => Err(format!("row {index} is not a dict")),
    };
    rows.iter().enumerate().skip(headers).map(row).collect()
}

/// Reads a value of a pickle as a `T`. The error gives the path to the field at fault.
pub(crate) fn read_value<T: DeserializeOwned>(
    document: &Document,
    value: Value,
) -> std::result::Result<T, String> {
    T::deserialize(document.deserializer(value)).map_err(|fault| {
        // As for JSON, only a failure pays for tracking the field.
        let tracked = serde_path_to_error::deserialize::<_, T>(document.deserializer(value));
        tracked.err().map_or_else(|| fault.into(), |error| error.to_string())
    })
}
