//! Rosetta's OCR format, which TextVQA ships: in files of its own, or inline in version 0.5's questions.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Word, clamped_box};
use crate::io::json::{Text, read_rows};
use crate::{DataError, Id, Result};

/// A box may overshoot the image, and a rotated word in a narrow image may be longer than the image is
/// wide. But no word's position and size are all this small in pixels.
const MAX_FRACTION: f64 = 4.0;

/// An image's words, or what is wrong with them, worded to follow the record's name.
pub(crate) type Words = std::result::Result<Arc<[Word]>, String>;

/// An element of `ocr_info`.
#[derive(Deserialize)]
#[serde(expecting = "an object with `word` and `bounding_box`")]
pub(crate) struct Info<'a> {
    #[serde(borrow)]
    word: Option<Text<'a>>,
    /// May be null, but must be there: a misspelt key must not pass for a word with no box.
    #[serde(deserialize_with = "Option::deserialize")]
    bounding_box: Option<Keyed>,
}

/// In fractions of the image. The file's `rotation` is not read.
#[derive(Deserialize, Serialize)]
struct BoundingBox {
    #[serde(alias = "topLeftX")]
    top_left_x: f64,
    #[serde(alias = "topLeftY")]
    top_left_y: f64,
    width: f64,
    height: f64,
}

impl BoundingBox {
    fn corners(&self, index: usize) -> std::result::Result<[f32; 4], String> {
        let Self { top_left_x: x, top_left_y: y, width, height } = *self;
        if [x, y, width, height].iter().any(|value| value.abs() > MAX_FRACTION) {
            return Err(format!(
                "has a box that seems to be in pixels (ocr_info[{index}]: x {x}, y {y}, width {width}, \
                 height {height}); divide by the image's width and height"
            ));
        }
        Ok(clamped_box(x, y, x + width, y + height))
    }
}

/// A box that was an object. A derived struct also takes a list, and would read corners as a size.
struct Keyed(BoundingBox);

impl<'de> Deserialize<'de> for Keyed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(KeyedVisitor)
    }
}

struct KeyedVisitor;

impl<'de> de::Visitor<'de> for KeyedVisitor {
    type Value = Keyed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `top_left_x`, `top_left_y`, `width` and `height`")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> std::result::Result<Keyed, A::Error> {
        BoundingBox::deserialize(de::value::MapAccessDeserializer::new(fields)).map(Keyed)
    }
}

/// Pairs `ocr_tokens` with the boxes in `ocr_info`. Returns `None` if a record has neither.
pub(crate) fn words(tokens: Option<Vec<Text>>, info: Option<Vec<Info>>) -> Option<Words> {
    match (tokens, info) {
        (None, None) => None,
        (Some(tokens), None) => {
            Some(Ok(tokens.into_iter().map(|token| Word { text: token.into(), bbox: None }).collect()))
        }
        (Some(tokens), Some(info)) if tokens.len() != info.len() => {
            Some(Err(format!("has {} OCR words but {} boxes", tokens.len(), info.len())))
        }
        (tokens, Some(info)) => Some(boxed_words(tokens.unwrap_or_default(), info)),
    }
}

fn boxed_words(tokens: Vec<Text>, info: Vec<Info>) -> Words {
    let mut tokens = tokens.into_iter();
    let mut words = Vec::with_capacity(info.len());
    for (index, Info { word, bounding_box }) in info.into_iter().enumerate() {
        let text = tokens.next().or(word).ok_or_else(|| format!("has no `word` in ocr_info[{index}]"))?;
        words.push(Word {
            text: text.into(),
            bbox: bounding_box.map(|Keyed(b)| b.corners(index)).transpose()?,
        });
    }
    Ok(words.into())
}

/// TextVQA names an image by `image_id`, and ST-VQA by `file_path`.
pub(crate) fn image_name<E: de::Error>(
    image_id: Option<Id>,
    file_path: Option<Id>,
) -> std::result::Result<Id, E> {
    image_id.or(file_path).ok_or_else(|| E::custom("missing field `image_id` or `file_path`"))
}

/// One image, converted as soon as it is parsed so that the raw form is never held for a whole file.
struct Row(Id, Option<Words>);

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with `image_id` and `ocr_tokens`")]
        struct Raw<'a> {
            image_id: Option<Id>,
            file_path: Option<Id>,
            #[serde(borrow)]
            ocr_tokens: Option<Vec<Text<'a>>>,
            #[serde(borrow)]
            ocr_info: Option<Vec<Info<'a>>>,
        }
        let raw = Raw::deserialize(deserializer)?;
        Ok(Self(image_name(raw.image_id, raw.file_path)?, words(raw.ocr_tokens, raw.ocr_info)))
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<(Id, Arc<[Word]>)>> {
    let checked = |Row(image, words)| match words.unwrap_or_else(|| Err("has no `ocr_tokens`".to_owned())) {
        Ok(words) => Ok((image, words)),
        Err(problem) => {
            Err(DataError::Record { path: path.into(), record: format!("image {image}"), problem })
        }
    };
    read_rows(path)?.into_iter().map(checked).collect()
}

/// One image's entry, for writing. It has `ocr_info` only if some word has a box.
pub(crate) fn entry<'a>(image_id: &'a Id, words: &'a [Word]) -> impl Serialize + 'a {
    #[derive(Serialize)]
    struct Entry<'a> {
        image_id: &'a Id,
        ocr_tokens: Vec<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ocr_info: Option<Vec<Info<'a>>>,
    }
    #[derive(Serialize)]
    struct Info<'a> {
        word: &'a str,
        bounding_box: Option<BoundingBox>,
    }
    let info = |word: &'a Word| Info {
        word: &word.text,
        bounding_box: word.bbox.map(|corners| {
            let [x1, y1, x2, y2] = corners.map(f64::from);
            BoundingBox { top_left_x: x1, top_left_y: y1, width: x2 - x1, height: y2 - y1 }
        }),
    };
    Entry {
        image_id,
        ocr_tokens: words.iter().map(|word| word.text.as_str()).collect(),
        ocr_info: words.iter().any(|word| word.bbox.is_some()).then(|| words.iter().map(info).collect()),
    }
}
