//! Figures in the SciCap challenge's JSON.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::id::check_ids;
use crate::io::json::write_json;
use crate::io::strings::Texts;
use crate::{DataError, Id, IdList, Result, Subject, read_json};

/// What a paper says about one of its figures. No text in it is blank.
#[derive(Debug, Clone, PartialEq)]
pub struct Figure {
    /// The image's id.
    pub id: Id,
    /// The author's caption, with its "Figure 3:" label; `None` in a test set.
    pub caption: Option<String>,
    /// The text found in the image.
    pub ocr: Vec<String>,
    /// The sentences that refer to the figure, in order.
    pub mentions: Vec<String>,
    /// The paragraphs that hold those sentences.
    pub paragraphs: Vec<String>,
    /// The kind of figure, such as "Graph Plot".
    pub figure_type: Option<String>,
    /// The image's file.
    pub file_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `images` and `annotations`")]
struct File {
    images: Option<Vec<Image>>,
    annotations: Vec<Annotation>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `id`")]
pub(crate) struct Image {
    pub id: Id,
    pub file_name: Option<String>,
    figure_type: Option<String>,
    #[serde(default)]
    ocr: Texts,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `image_id`")]
struct Annotation {
    image_id: Id,
    caption: Option<String>,
    #[serde(default, alias = "paragraphs")]
    paragraph: Texts,
    #[serde(default, alias = "mentions")]
    mention: Texts,
}

impl Figure {
    fn bare(id: Id) -> Self {
        let (ocr, mentions, paragraphs) = Default::default();
        Self { id, caption: None, ocr, mentions, paragraphs, figure_type: None, file_name: None }
    }
}

pub(crate) fn unless_blank(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

/// Reads `{"images": [...], "annotations": [...]}` and joins the two lists by image id.
///
/// Figures come in the order of `annotations`, followed by any images that have no annotation. A file may
/// have no `images` at all, and then no figure has OCR.
///
/// # Errors
/// The file is malformed, has no figures or repeats an id, or `images` lacks some of the annotated images.
pub fn read_figures(path: impl AsRef<Path>) -> Result<Vec<Figure>> {
    let path = path.as_ref();
    let File { images, annotations } = read_json(path)?;
    let images = images.unwrap_or_default();
    if !annotations.is_empty() || images.is_empty() {
        check_ids(path, "figures", Subject::Image, annotations.iter().map(|row| &row.image_id))?;
    }
    let mut figures: Vec<Figure> = annotations
        .into_iter()
        .map(|row| Figure {
            caption: unless_blank(row.caption),
            mentions: row.mention.0,
            paragraphs: row.paragraph.0,
            ..Figure::bare(row.image_id)
        })
        .collect();
    if images.is_empty() {
        return Ok(figures);
    }

    check_ids(path, "figures", Subject::Image, images.iter().map(|image| &image.id))?;
    let mut waiting: HashMap<Id, usize> = figures.iter().map(|figure| figure.id.clone()).zip(0..).collect();
    for image in images {
        let place = waiting.remove(&image.id).unwrap_or_else(|| {
            figures.push(Figure::bare(image.id));
            figures.len() - 1
        });
        let figure = &mut figures[place];
        figure.ocr = image.ocr.0;
        figure.figure_type = unless_blank(image.figure_type);
        figure.file_name = unless_blank(image.file_name);
    }
    let unlisted = figures.iter().map(|figure| &figure.id).filter(|id| waiting.contains_key(id));
    IdList::new(Subject::Image, unlisted)
        .refuse(|ids| DataError::UnlistedImages { path: path.into(), ids })?;
    Ok(figures)
}

/// Fails unless every figure has a caption, as training and validation need. `path` is only for the error.
pub fn require_captions(path: impl AsRef<Path>, figures: &[Figure]) -> Result<()> {
    let without = figures.iter().filter(|figure| figure.caption.is_none()).map(|figure| &figure.id);
    IdList::new(Subject::Image, without)
        .refuse(|ids| DataError::NoCaptions { path: path.as_ref().into(), ids })
}

/// Saves figures in the challenge's format, through [`write_atomic`](crate::write_atomic).
///
/// A figure's mentions form one list, and `caption_no_index` is left out.
pub fn write_figures(path: impl AsRef<Path>, figures: &[Figure]) -> Result<()> {
    #[derive(Serialize)]
    struct File<'a> {
        images: Vec<Image<'a>>,
        annotations: Vec<Annotation<'a>>,
    }
    #[derive(Serialize)]
    struct Image<'a> {
        id: &'a Id,
        file_name: &'a str,
        figure_type: &'a str,
        ocr: &'a [String],
    }
    #[derive(Serialize)]
    struct Annotation<'a> {
        id: &'a Id,
        image_id: &'a Id,
        #[serde(skip_serializing_if = "Option::is_none")]
        caption: Option<&'a str>,
        paragraph: &'a [String],
        mention: [&'a [String]; 1],
    }
    let images = figures.iter().map(|figure| Image {
        id: &figure.id,
        file_name: figure.file_name.as_deref().unwrap_or_default(),
        figure_type: figure.figure_type.as_deref().unwrap_or_default(),
        ocr: &figure.ocr,
    });
    let annotations = figures.iter().map(|figure| Annotation {
        id: &figure.id,
        image_id: &figure.id,
        caption: figure.caption.as_deref(),
        paragraph: &figure.paragraphs,
        mention: [&figure.mentions],
    });
    write_json(path.as_ref(), &File { images: images.collect(), annotations: annotations.collect() })
}
