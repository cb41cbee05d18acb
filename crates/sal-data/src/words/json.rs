//! OCR in JSON. Any engine's entries may come as a list, as an object keyed by image, or one to a file.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Read;
use super::rosetta::{self, Info};
use super::services::{self, Annotation, Detection, FullText};
use crate::boxes::{self, Checked, Corners, Marks, Side};
use crate::io::json::{parse, parse_rows, split_rows};
use crate::io::strings::Text;
use crate::io::text::{decode, read_bytes};
use crate::io::walk::Listed;
use crate::{DataError, Id, Result};

/// An object with any of these keys is one image's entry.
const ENTRY_KEYS: [&str; 7] =
    ["ocr_tokens", "ocr_info", "TextDetections", "textAnnotations", "text_annotations", "responses", "error"];
const NO_WORDS: &str = "has no `ocr_tokens`, `TextDetections` or `textAnnotations`";

/// One image, converted as soon as it is parsed so that the raw form is never held for a whole file.
struct Entry {
    name: Option<Id>,
    words: Option<Checked<Marks>>,
    from_google: bool,
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with `ocr_tokens`, `TextDetections` or `textAnnotations`")]
        struct Raw<'a> {
            image_id: Option<Id>,
            file_path: Option<Id>,
            image_width: Option<Side>,
            image_height: Option<Side>,
            #[serde(borrow)]
            ocr_tokens: Option<Vec<Text<'a>>>,
            #[serde(borrow)]
            ocr_info: Option<Vec<Info<'a>>>,
            ocr_normalized_boxes: Option<Vec<Corners>>,
            #[serde(borrow, rename = "TextDetections")]
            detections: Option<Vec<Detection<'a>>>,
            #[serde(borrow, rename = "textAnnotations", alias = "text_annotations")]
            annotations: Option<Vec<Annotation<'a>>>,
            #[serde(rename = "fullTextAnnotation", alias = "full_text_annotation")]
            full_text: Option<FullText>,
            responses: Option<Vec<Entry>>,
            error: Option<serde_json::Value>,
        }

        let raw = Raw::deserialize(deserializer)?;
        let size = raw.full_text.as_ref().and_then(FullText::size);
        let size = size.or(boxes::size(raw.image_width, raw.image_height));
        let from_google = raw.annotations.is_some() || raw.responses.is_some();
        let words = if let Some(message) = raw.error.as_ref().and_then(|error| error.get("message")?.as_str())
            && !message.is_empty()
        {
            Some(Err(format!("has the service's error in place of words: {message:?}")))
        } else if let Some(responses) = raw.responses {
            Some(match <[Entry; 1]>::try_from(responses) {
                Ok([response]) => response.words.unwrap_or_else(no_text).and_then(|words| match size {
                    Some(_) => words.finish(size).map(Marks::from),
                    None => Ok(words),
                }),
                Err(responses) => {
                    Err(format!("has {} `responses`; save one for each image", responses.len()))
                }
            })
        } else if let Some(annotations) = raw.annotations {
            Some(services::google(annotations, size))
        } else if raw.full_text.is_some() {
            Some(Err("has `fullTextAnnotation`, but no `textAnnotations`".into()))
        } else if let Some(detections) = raw.detections {
            Some(services::amazon(detections))
        } else {
            rosetta::words(raw.ocr_tokens, raw.ocr_info, raw.ocr_normalized_boxes, size)
        };
        Ok(Self { name: raw.image_id.or(raw.file_path), words, from_google })
    }
}

fn no_text() -> Checked<Marks> {
    Ok(Marks::from(Arc::<[_]>::default()))
}

/// An object's entries in order, with any that are repeated, each named by its key.
struct Keyed(Vec<Entry>);

impl<'de> Deserialize<'de> for Keyed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Keyed(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Keyed {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with an entry for each image")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> std::result::Result<Self, A::Error> {
        while let Some((name, entry)) = entries.next_entry::<String, Entry>()? {
            self.0.push(Entry { name: Some(name.into()), ..entry });
        }
        Ok(self)
    }
}

pub(super) fn read((name, path): &Listed) -> Result<Vec<Read>> {
    let bytes = read_bytes(path)?;
    let text = decode(path, &bytes)?;
    let entries = split_rows(&text).map_or_else(|| entries(name, path, &text), Ok)?;
    // Google answers with no fields at all for an image that has no text.
    let from_google = entries.iter().any(|entry| entry.from_google);
    let file: Arc<Path> = path.as_path().into();
    let checked = |(index, Entry { name, words, .. }): (usize, Entry)| {
        let Some(name) = name else {
            return Err(DataError::format(path, format!("entry {index} has no `image_id` or `file_path`")));
        };
        match words.unwrap_or_else(|| if from_google { no_text() } else { Err(NO_WORDS.into()) }) {
            Ok(words) => Ok((name.into(), file.clone(), words)),
            Err(problem) => Err(DataError::image(path, name, problem)),
        }
    };
    entries.into_iter().enumerate().map(checked).collect()
}

fn entries(name: &str, path: &Path, text: &str) -> Result<Vec<Entry>> {
    if !text.trim_start().starts_with('{') {
        return parse_rows(path, text);
    }
    let keys: HashMap<String, IgnoredAny> = parse(path, text)?;
    if keys.contains_key("data") {
        parse_rows(path, text)
    } else if keys.is_empty() || ENTRY_KEYS.iter().any(|&key| keys.contains_key(key)) {
        let entry: Entry = parse(path, text)?;
        let name = entry.name.or_else(|| Some(name.into()));
        Ok(vec![Entry { name, words: entry.words, from_google: keys.is_empty() }])
    } else {
        parse(path, text).map(|Keyed(entries)| entries)
    }
}
