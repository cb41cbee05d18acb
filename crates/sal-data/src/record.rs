//! A question joined with what was found in its image.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use crate::io::json::write_json;
use crate::words::rosetta;
use crate::{DataError, Id, IdList, Images, Ocr, Result, Subject, Visual, Word, check_writable};

/// Everything a model needs for one question. Questions about one image share its words.
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    /// The question's id.
    pub id: Id,
    /// The image's id, or its path if the questions give no id.
    pub image: Id,
    /// The question, in its original case.
    pub question: String,
    /// The answers as written; empty in a test set.
    pub answers: Vec<String>,
    /// The image's OCR words, in the OCR file's order.
    pub words: Arc<[Word]>,
    /// The labels and boxes of the image's objects; empty without a source of objects.
    pub objects: Arc<[Word]>,
    /// The image's features, which are read on demand.
    pub visual: Visual,
}

/// Reads a questions file and gives each question its words, keeping the file's order.
///
/// The words come from `ocr` if it has the image, and otherwise from the question's inline OCR. For
/// objects and features, use [`Images`].
///
/// # Errors
/// Those of [`Images::records`].
pub fn read_records(questions: impl AsRef<Path>, ocr: Option<&Ocr>) -> Result<Vec<Record>> {
    Images::from(ocr.cloned().unwrap_or_default()).records(questions)
}

/// Fails unless every record has answers, as training and validation need. `path` is only for the error.
pub fn require_answers(path: impl AsRef<Path>, records: &[Record]) -> Result<()> {
    check_answers(path.as_ref(), records.iter().map(|record| (&record.id, &record.answers[..])))
}

pub(crate) fn check_answers<'a>(
    path: &Path,
    questions: impl Iterator<Item = (&'a Id, &'a [String])>,
) -> Result<()> {
    let without = questions.filter(|(_, answers)| answers.is_empty()).map(|(id, _)| id);
    IdList::new(Subject::Question, without).refuse(|ids| DataError::NoAnswers { path: path.into(), ids })
}

/// Saves records as a TextVQA questions file and a Rosetta OCR file.
///
/// Objects and features are not saved, since neither format has a place for them.
///
/// # Errors
/// A file cannot be written, or two records about one image have different words.
pub fn write_records(records: &[Record], questions: impl AsRef<Path>, ocr: impl AsRef<Path>) -> Result<()> {
    #[derive(Serialize)]
    struct File<T> {
        data: Vec<T>,
    }
    #[derive(Serialize)]
    struct Row<'a> {
        question_id: &'a Id,
        image_id: &'a Id,
        question: &'a str,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        answers: &'a [String],
    }
    // The two files belong together, so the first is not replaced if the second is bound to fail.
    check_writable(&ocr)?;
    let (mut seen, mut images) = (HashMap::new(), Vec::new());
    for Record { image, words, .. } in records {
        match seen.insert(image, words) {
            None => images.push(rosetta::entry(image, words)),
            Some(earlier) if earlier == words => {}
            Some(_) => {
                return Err(DataError::image(ocr.as_ref(), image, "has different words in two records"));
            }
        }
    }
    let rows = records.iter().map(|Record { id, image, question, answers, .. }| Row {
        question_id: id,
        image_id: image,
        question,
        answers,
    });
    write_json(questions.as_ref(), &File { data: rows.collect() })?;
    write_json(ocr.as_ref(), &File { data: images })
}
