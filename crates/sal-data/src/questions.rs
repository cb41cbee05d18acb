//! Questions in TextVQA's and ST-VQA's JSON.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

use crate::id::check_ids;
use crate::io::json::{Text, read_rows};
use crate::words::rosetta::{self, Info, Words};
use crate::{DataError, Id, Result, Subject, Word};

/// A question as its file has it, before it meets its image's OCR.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// `question_id`.
    pub id: Id,
    /// `image_id`, or failing that `file_path`.
    pub image: Id,
    /// The question, in its original case.
    pub text: String,
    /// The answers as written; empty if the file has none or only blank ones, as test sets do.
    pub answers: Vec<String>,
    /// The OCR words, if the file has them inline as TextVQA 0.5 does.
    pub words: Option<Arc<[Word]>>,
}

/// Reads a TextVQA (0.5 or 0.5.1) or ST-VQA file, in its order.
///
/// # Errors
/// The file is malformed, has no questions or repeats an id, or its inline OCR fails the checks of
/// [`read_ocr`](crate::read_ocr).
pub fn read_questions(path: impl AsRef<Path>) -> Result<Vec<Question>> {
    let path = path.as_ref();
    let rows: Vec<Row> = read_rows(path)?;
    check_ids(path, "questions", Subject::Question, rows.iter().map(|row| &row.question.id))?;
    let checked = |Row { question, words }| match words.transpose() {
        Ok(words) => Ok(Question { words, ..question }),
        Err(problem) => {
            Err(DataError::Record { path: path.into(), record: format!("question {}", question.id), problem })
        }
    };
    rows.into_iter().map(checked).collect()
}

/// The `answers` field, which may be absent or null. A list of blanks counts as no answers.
#[derive(Default)]
pub(crate) struct Answers(pub Vec<String>);

impl<'de> Deserialize<'de> for Answers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let answers = Option::<Vec<Text>>::deserialize(deserializer)?.unwrap_or_default();
        let answers: Vec<String> = answers.into_iter().map(String::from).collect();
        let blank = answers.iter().all(|answer| answer.trim().is_empty());
        Ok(Self(if blank { Vec::new() } else { answers }))
    }
}

struct Row {
    question: Question,
    words: Option<Words>,
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with `question_id` and `question`")]
        struct Raw<'a> {
            question_id: Id,
            question: String,
            image_id: Option<Id>,
            file_path: Option<Id>,
            #[serde(default)]
            answers: Answers,
            #[serde(borrow)]
            ocr_tokens: Option<Vec<Text<'a>>>,
            #[serde(borrow)]
            ocr_info: Option<Vec<Info<'a>>>,
        }
        let raw = Raw::deserialize(deserializer)?;
        let image = rosetta::image_name(raw.image_id, raw.file_path)?;
        Ok(Self {
            question: Question {
                id: raw.question_id,
                image,
                text: raw.question,
                answers: raw.answers.0,
                words: None,
            },
            words: rosetta::words(raw.ocr_tokens, raw.ocr_info),
        })
    }
}
