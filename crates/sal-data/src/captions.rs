//! Captions in the SciCap challenge's submission format, and their joins for scoring and consensus.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::figures::unless_blank;
use crate::id::{align, check_ids};
use crate::io::json::{read_rows, write_json};
use crate::io::strings::text;
use crate::{DataError, Id, IdList, Result, Subject, read_json};

/// A model's caption for one figure.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(expecting = "an object with `image_id` and `caption`")]
pub struct Caption {
    /// The figure's id.
    pub image_id: Id,
    /// The caption, which may be empty.
    #[serde(deserialize_with = "text")]
    pub caption: String,
}

/// Reads `[{"image_id": ..., "caption": ...}]`, in the file's order.
///
/// # Errors
/// The file is malformed, has no captions or repeats an id.
pub fn read_captions(path: impl AsRef<Path>) -> Result<Vec<Caption>> {
    let path = path.as_ref();
    let captions: Vec<Caption> = read_rows(path)?;
    check_ids(path, "captions", Subject::Image, captions.iter().map(|caption| &caption.image_id))?;
    Ok(captions)
}

/// Writes a submission, in the given order, through [`write_atomic`](crate::write_atomic).
pub fn write_captions(path: impl AsRef<Path>, captions: &[Caption]) -> Result<()> {
    write_json(path.as_ref(), captions)
}

/// A predicted caption beside the author's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Captioned {
    /// The figure's id.
    pub id: Id,
    /// The predicted caption.
    pub prediction: String,
    /// The author's caption, with its label; never blank.
    pub reference: String,
}

impl Captioned {
    /// `(prediction, reference)`, the form that a scorer takes.
    pub fn as_pair(&self) -> (&str, &str) {
        (&self.prediction, &self.reference)
    }
}

/// Pairs each figure in `annotations`, in that file's order, with its predicted caption.
///
/// Only `image_id` and `caption` are read from the annotations.
///
/// # Errors
/// Either file is malformed, is empty or repeats an id; a figure has no caption or no prediction; or a
/// prediction is for a figure that is not there.
pub fn join_captions(predictions: impl AsRef<Path>, annotations: impl AsRef<Path>) -> Result<Vec<Captioned>> {
    #[derive(Deserialize)]
    #[serde(expecting = "an object with `annotations`")]
    struct File {
        annotations: Vec<Annotation>,
    }
    #[derive(Deserialize)]
    #[serde(expecting = "an object with `image_id` and `caption`")]
    struct Annotation {
        image_id: Id,
        caption: Option<String>,
    }
    let (predictions, annotations) = (predictions.as_ref(), annotations.as_ref());
    let predicted = read_captions(predictions)?;
    let rows = read_json::<File>(annotations)?.annotations.into_iter();
    let (ids, references): (Vec<_>, Vec<_>) =
        rows.map(|row| (row.image_id, unless_blank(row.caption))).unzip();
    check_ids(annotations, "figures", Subject::Image, ids.iter())?;
    let without = ids.iter().zip(&references).filter(|(_, caption)| caption.is_none()).map(|(id, _)| id);
    IdList::new(Subject::Image, without)
        .refuse(|ids| DataError::NoCaptions { path: annotations.into(), ids })?;

    let predicted = align_captions((predictions, predicted), (annotations, &ids))?;
    let rows = ids.into_iter().zip(predicted).zip(references.into_iter().flatten());
    Ok(rows.map(|((id, prediction), reference)| Captioned { id, prediction, reference }).collect())
}

/// What several submissions say about one figure.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Alternatives {
    /// The figure's id.
    pub image_id: Id,
    /// One caption from each submission, in the order of the files.
    pub captions: Vec<String>,
}

/// Gathers each figure's captions from several submissions, in the first file's order. No files give none.
///
/// # Errors
/// Those of [`read_captions`]; or a file's ids differ from the first file's.
pub fn join_submissions(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Alternatives>> {
    let mut paths = paths.into_iter();
    let Some(first) = paths.next() else { return Ok(Vec::new()) };
    let (ids, mut gathered): (Vec<_>, Vec<_>) =
        read_captions(&first)?.into_iter().map(|row| (row.image_id, vec![row.caption])).unzip();
    for path in paths {
        let more = align_captions((path.as_ref(), read_captions(&path)?), (first.as_ref(), &ids))?;
        for (captions, caption) in gathered.iter_mut().zip(more) {
            captions.push(caption);
        }
    }
    Ok(ids
        .into_iter()
        .zip(gathered)
        .map(|(image_id, captions)| Alternatives { image_id, captions })
        .collect())
}

fn align_captions((path, captions): (&Path, Vec<Caption>), wanted: (&Path, &[Id])) -> Result<Vec<String>> {
    align(Subject::Image, (path, captions.into_iter().map(|row| (row.image_id, row.caption))), wanted)
}
