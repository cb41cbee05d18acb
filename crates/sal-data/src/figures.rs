//! Figures in the SciCap challenge's JSON.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::id::check_ids;
use crate::io::json::{Texts, parse, write_json};
use crate::model::stays_inside;
use crate::{DataError, Id, IdList, Result, Subject, read_json, read_text, write_atomic};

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
struct Image {
    id: Id,
    file_name: Option<String>,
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

/// A figures file whose OCR is to be replaced, and the file of each entry of its `images`.
#[derive(Debug)]
pub struct FigureImages {
    text: String,
    /// Where each `ocr` value lies in the text. For an entry with none, the empty place after its `{`.
    places: Vec<Range<usize>>,
    paths: Vec<PathBuf>,
}

impl FigureImages {
    /// Reads the figures at `path`, and finds each `file_name` in `dir`.
    ///
    /// # Errors
    /// The file is malformed or has no `images`; or a `file_name` is missing, is absolute, has `..` in it,
    /// or names no file.
    pub fn open(path: impl AsRef<Path>, dir: impl AsRef<Path>) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with `images`")]
        struct Listing<T> {
            images: Vec<T>,
        }
        #[derive(Deserialize)]
        struct Earlier<'a> {
            #[serde(borrow, default, deserialize_with = "even_if_null")]
            ocr: Option<&'a RawValue>,
        }
        fn even_if_null<'de, D: Deserializer<'de>>(
            from: D,
        ) -> std::result::Result<Option<&'de RawValue>, D::Error> {
            Deserialize::deserialize(from).map(Some)
        }
        let (path, dir) = (path.as_ref(), dir.as_ref());
        let text = read_text(path)?;
        let images = parse::<Listing<Image>>(path, &text)?.images;
        check_ids(path, "figures", Subject::Image, images.iter().map(|image| &image.id))?;

        let (mut places, mut paths) = (Vec::new(), Vec::new());
        for (image, entry) in images.into_iter().zip(parse::<Listing<&RawValue>>(path, &text)?.images) {
            let record = format!("image {}", image.id);
            let refuse = |problem| DataError::Record { path: path.into(), record: record.clone(), problem };
            if !entry.get().starts_with('{') {
                return Err(refuse("is not an object".into()));
            }
            let name = unless_blank(image.file_name).ok_or_else(|| refuse("has no `file_name`".into()))?;
            if !stays_inside(name.trim_start_matches("./")) {
                return Err(refuse(format!(
                    "has the `file_name` {name:?}, which leads outside {}",
                    dir.display()
                )));
            }
            if !dir.join(&name).is_file() {
                return Err(refuse(format!(
                    "has the `file_name` {name:?}, which is no file in {}",
                    dir.display()
                )));
            }
            paths.push(dir.join(name));
            let value = parse::<Earlier>(path, entry.get())?.ocr.map_or(&entry.get()[1..1], RawValue::get);
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            places.push(start..start + value.len());
        }
        Ok(Self { text, places, paths })
    }

    /// In the order of `images`.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Saves the file with one list of `ocr` for each of [`paths`](Self::paths), and all other text as it was.
    pub fn write(&self, path: impl AsRef<Path>, ocr: &[Vec<String>]) -> Result<()> {
        write_atomic(path, |out| {
            if ocr.len() != self.places.len() {
                let problem = format!("{} lists of OCR for {} images", ocr.len(), self.places.len());
                return Err(std::io::Error::other(problem));
            }
            let mut done = 0;
            for (place, lines) in self.places.iter().zip(ocr) {
                let (before, after) = if place.is_empty() { ("\"ocr\":", ",") } else { ("", "") };
                write!(
                    out,
                    "{}{before}{}{after}",
                    &self.text[done..place.start],
                    serde_json::to_string(lines)?
                )?;
                done = place.end;
            }
            out.write_all(&self.text.as_bytes()[done..])
        })
    }
}
