//! Rosetta's OCR format, which TextVQA ships: in files of its own, or inline in version 0.5's questions.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::boxes::{Checked, Corners, Marks, Shape, Size, Unit};
use crate::io::strings::Text;
use crate::{Id, Word};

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

/// In fractions of the image, before it is turned about its centre by `rotation` degrees.
#[derive(Deserialize, Serialize)]
struct BoundingBox {
    #[serde(alias = "topLeftX")]
    top_left_x: f64,
    #[serde(alias = "topLeftY")]
    top_left_y: f64,
    width: f64,
    height: f64,
    #[serde(skip_serializing)]
    rotation: Option<f64>,
}

impl BoundingBox {
    fn shape(&self) -> Shape {
        let Self { top_left_x: x, top_left_y: y, width, height, rotation } = *self;
        let corners = [x, y, x + width, y + height];
        match rotation {
            None | Some(0.0) => Shape::Fractions(corners),
            Some(degrees) => Shape::Turned(corners, degrees),
        }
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

/// Pairs `ocr_tokens` with MMF's `ocr_normalized_boxes`, or else with the boxes in `ocr_info`.
///
/// Returns `None` if a record has no words in either place.
pub(crate) fn words(
    tokens: Option<Vec<Text>>,
    info: Option<Vec<Info>>,
    normalized: Option<Vec<Corners>>,
    size: Option<Size>,
) -> Option<Checked<Marks>> {
    Some(match (tokens, info) {
        (None, None) => return None,
        (Some(tokens), info) if info.is_none() || normalized.is_some() => {
            let boxes = normalized.as_deref().map(|boxes| (boxes, Shape::Fractions as Unit));
            Marks::paired("ocr_normalized_boxes", tokens.into_iter().map(String::from).collect(), boxes, size)
        }
        (tokens, info) => boxed_words(tokens, info.unwrap_or_default(), size),
    })
}

fn boxed_words(tokens: Option<Vec<Text>>, info: Vec<Info>, size: Option<Size>) -> Checked<Marks> {
    match (&tokens, info.iter().position(|info| info.word.is_none())) {
        (Some(tokens), _) if tokens.len() != info.len() => {
            return Err(format!("has {} OCR words but {} boxes", tokens.len(), info.len()));
        }
        (None, Some(index)) => return Err(format!("has no `word` in ocr_info[{index}]")),
        _ => {}
    }
    let mut tokens = tokens.into_iter().flatten();
    let word = |Info { word, bounding_box }: Info| {
        let text = tokens.next().map(String::from).or_else(|| word.map(String::from));
        (text.unwrap_or_default(), bounding_box.map(|Keyed(keyed)| keyed.shape()))
    };
    Marks::new("ocr_info", info.into_iter().map(word), size)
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
            BoundingBox { top_left_x: x1, top_left_y: y1, width: x2 - x1, height: y2 - y1, rotation: None }
        }),
    };
    Entry {
        image_id,
        ocr_tokens: words.iter().map(|word| word.text.as_str()).collect(),
        ocr_info: words.iter().any(|word| word.bbox.is_some()).then(|| words.iter().map(info).collect()),
    }
}
