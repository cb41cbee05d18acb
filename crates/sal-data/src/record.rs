//! A question joined with what was found in its image.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use crate::io::json::write_json;
use crate::words::rosetta;
use crate::{DataError, Id, IdList, Ocr, Result, Subject, Word, check_writable, read_questions};

/// Everything a model needs for one question. Questions about one image share its words.
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    /// The question's id.
    pub id: Id,
    /// The question, in its original case.
    pub question: String,
    /// The answers as written; empty in a test set.
    pub answers: Vec<String>,
    /// The image's OCR words, in the OCR file's order.
    pub words: Arc<[Word]>,
    /// The labels of the image's objects. TextVQA, ST-VQA and Rosetta files have none.
    pub objects: Arc<[Word]>,
}

/// Reads a questions file and gives each question its words, keeping the file's order.
///
/// The words come from `ocr` if it has the image, and otherwise from the question's inline OCR.
///
/// # Errors
/// Those of [`read_questions`]; or some questions have OCR in neither place.
pub fn read_records(questions: impl AsRef<Path>, ocr: Option<&Ocr>) -> Result<Vec<Record>> {
    let path = questions.as_ref();
    let questions = read_questions(path)?;
    let objects: Arc<[Word]> = Arc::default();
    let mut records = Vec::with_capacity(questions.len());
    let (mut without_ocr, mut first_image) = (Vec::new(), None);
    for question in questions {
        match ocr.and_then(|ocr| ocr.words(&question.image)).cloned().or(question.words) {
            Some(words) => records.push(Record {
                id: question.id,
                question: question.text,
                answers: question.answers,
                words,
                objects: objects.clone(),
            }),
            None => {
                without_ocr.push(question.id);
                first_image.get_or_insert(question.image);
            }
        }
    }
    let Some(image) = first_image else { return Ok(records) };
    let (path, ids) = (path.into(), IdList { subject: Subject::Question, ids: without_ocr.into() });
    Err(if ocr.is_none_or(Ocr::is_empty) {
        DataError::NoOcr { path, ids }
    } else {
        DataError::MissingOcr { path, ids, image }
    })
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
/// Each record becomes an image of its own, named by the record's id. Objects are not saved, since neither
/// format has a place for them.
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
    let rows = records.iter().map(|Record { id, question, answers, .. }| Row {
        question_id: id,
        image_id: id,
        question,
        answers,
    });
    write_json(questions.as_ref(), &File { data: rows.collect() })?;
    let images = records.iter().map(|record| rosetta::entry(&record.id, &record.words));
    write_json(ocr.as_ref(), &File { data: images.collect() })
}
