//! The responses of Amazon Rekognition's `DetectText` and Google Vision's `TEXT_DETECTION`.

use serde::Deserialize;

use crate::boxes::{self, Checked, Marks, Shape, Side, Size};
use crate::io::strings::Text;

/// An element of Amazon's `TextDetections`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", expecting = "an object with `DetectedText`, `Type` and `Geometry`")]
pub(super) struct Detection<'a> {
    #[serde(borrow)]
    detected_text: Text<'a>,
    r#type: Level,
    geometry: Geometry,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Level {
    Line,
    Word,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Geometry {
    bounding_box: Fractions,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fractions {
    left: f64,
    top: f64,
    width: f64,
    height: f64,
}

/// Every word is listed twice, alone and in its line. The lines are left out.
pub(super) fn amazon(detections: Vec<Detection>) -> Checked<Marks> {
    if !detections.is_empty() && detections.iter().all(|detection| detection.r#type == Level::Line) {
        return Err("has detections of type LINE, but none of type WORD".into());
    }
    let words = detections.into_iter().filter(|detection| detection.r#type == Level::Word).map(|word| {
        let Fractions { left, top, width, height } = word.geometry.bounding_box;
        (word.detected_text.into(), Some(Shape::Fractions([left, top, left + width, top + height])))
    });
    Marks::new("WORD", words, None)
}

/// An element of Google's `textAnnotations`. Its Python client spells the keys with underscores.
#[derive(Deserialize)]
#[serde(expecting = "an object with `description` and `boundingPoly`")]
pub(super) struct Annotation<'a> {
    #[serde(borrow)]
    description: Text<'a>,
    #[serde(rename = "boundingPoly", alias = "bounding_poly")]
    polygon: Polygon,
}

#[derive(Deserialize)]
struct Polygon {
    #[serde(default)]
    vertices: Vec<Vertex>,
    #[serde(default, rename = "normalizedVertices", alias = "normalized_vertices")]
    normalized: Vec<Vertex>,
}

/// A coordinate that is zero is left out.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Vertex {
    x: f64,
    y: f64,
}

/// Google's `fullTextAnnotation`, which gives the image's size.
#[derive(Deserialize)]
pub(super) struct FullText {
    #[serde(default)]
    pages: Vec<Page>,
}

#[derive(Deserialize)]
struct Page {
    width: Option<Side>,
    height: Option<Side>,
}

impl FullText {
    pub fn size(&self) -> Option<Size> {
        self.pages.first().and_then(|page| boxes::size(page.width, page.height))
    }
}

/// The first annotation is the whole text, and is left out.
pub(super) fn google(annotations: Vec<Annotation>, size: Option<Size>) -> Checked<Marks> {
    if annotations.len() == 1 {
        return Err("has its whole text in `textAnnotations`, but no words after it".into());
    }
    let around = |vertices: &[Vertex]| boxes::around(vertices.iter().map(|vertex| [vertex.x, vertex.y]));
    let words = annotations.into_iter().skip(1).map(|Annotation { description, polygon }| {
        let fractions = || around(&polygon.normalized).map(Shape::Fractions);
        (description.into(), around(&polygon.vertices).map(Shape::Pixels).or_else(fractions))
    });
    Marks::new("words", words, size)
}
