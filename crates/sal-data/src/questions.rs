//! Questions: TextVQA's and ST-VQA's JSON, MMF's imdb files and the hub's Parquet files.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};

use crate::boxes::{self, Checked, Corners, Marks, Side, Size};
use crate::id::check_ids;
use crate::io::rows;
use crate::io::strings::Text;
use crate::words::rosetta::{self, Info};
use crate::{DataError, Id, Result, Subject, Word};

const COLUMNS: [&str; 8] = [
    "question_id",
    "question",
    "image_id",
    "file_path",
    "image_width",
    "image_height",
    "answers",
    "ocr_tokens",
];

/// A question as its file has it, before it meets its image's OCR.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// `question_id`.
    pub id: Id,
    /// `image_id`, or failing that `file_path` or `image_path`.
    pub image: Id,
    /// The question, in its original case.
    pub text: String,
    /// The answers as written; empty if the file has none or only blank ones, as test sets do.
    pub answers: Vec<String>,
    /// The OCR words, if the file has them inline as TextVQA 0.5 and MMF's imdb files do.
    pub words: Option<Arc<[Word]>>,
}

/// Reads TextVQA or ST-VQA questions, in their order, from JSON, JSON Lines, an MMF imdb or Parquet.
///
/// # Errors
/// The file is malformed, has no questions or repeats an id, or its inline OCR fails the checks of
/// [`read_ocr`](crate::read_ocr).
pub fn read_questions(path: impl AsRef<Path>) -> Result<Vec<Question>> {
    let path = path.as_ref();
    let question = |Asked { id, text, answers, picture }| {
        let words = picture.words.map(|words| words?.finish(picture.size)).transpose();
        let words = words.map_err(|problem| question_error(path, &id, problem))?;
        Ok(Question { id, image: picture.image, text, answers, words })
    };
    read_asked(path)?.into_iter().map(question).collect()
}

pub(crate) fn read_asked(path: &Path) -> Result<Vec<Asked>> {
    let rows: Vec<Asked> = rows::read(path, &COLUMNS)?;
    check_ids(path, "questions", Subject::Question, rows.iter().map(|row| &row.id))?;
    Ok(rows)
}

pub(crate) fn question_error(path: &Path, id: &Id, problem: String) -> DataError {
    DataError::Record { path: path.into(), record: format!("question {id}"), problem }
}

/// The `answers` field, which may be absent or null. A list of blanks counts as no answers.
#[derive(Default)]
pub(crate) struct Answers(Vec<String>);

impl Answers {
    /// These answers, or if there are none then MMF's `valid_answers`.
    pub fn or(self, valid: Self) -> Vec<String> {
        if self.0.is_empty() { valid.0 } else { self.0 }
    }
}

impl<'de> Deserialize<'de> for Answers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let answers = Option::<Vec<Text>>::deserialize(deserializer)?.unwrap_or_default();
        let mut answers: Vec<String> = answers.into_iter().map(String::from).collect();
        // Older imdb files end the list with a marker, which MMF drops as well.
        answers.pop_if(|last| last == "<copy>");
        let blank = answers.iter().all(|answer| answer.trim().is_empty());
        Ok(Self(if blank { Vec::new() } else { answers }))
    }
}

/// One row of a questions file.
pub(crate) struct Asked {
    pub id: Id,
    pub text: String,
    pub answers: Vec<String>,
    pub picture: Picture,
}

/// What a question's row says about its image.
#[derive(PartialEq)]
pub(crate) struct Picture {
    pub image: Id,
    /// `file_path`, `image_path` and `feature_path`, those that there are.
    paths: Vec<Id>,
    pub size: Option<Size>,
    pub words: Option<Checked<Marks>>,
    /// In fractions.
    pub object_boxes: Option<Vec<Corners>>,
}

impl Picture {
    /// The image's names, from the one that says most.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().chain([&self.image]).map(Id::as_str)
    }
}

impl<'de> Deserialize<'de> for Asked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with `question_id` and `question`")]
        struct Raw<'a> {
            question_id: Id,
            #[serde(default, deserialize_with = "present")]
            question: Option<String>,
            question_str: Option<String>,
            image_id: Option<Id>,
            file_path: Option<Id>,
            image_path: Option<Id>,
            feature_path: Option<Id>,
            image_width: Option<Side>,
            image_height: Option<Side>,
            #[serde(default)]
            answers: Answers,
            #[serde(default)]
            valid_answers: Answers,
            #[serde(borrow)]
            ocr_tokens: Option<Vec<Text<'a>>>,
            #[serde(borrow)]
            ocr_info: Option<Vec<Info<'a>>>,
            ocr_normalized_boxes: Option<Vec<Corners>>,
            obj_normalized_boxes: Option<Vec<Corners>>,
        }
        fn present<'de, D: Deserializer<'de>>(
            deserializer: D,
        ) -> std::result::Result<Option<String>, D::Error> {
            String::deserialize(deserializer).map(Some)
        }

        let raw = Raw::deserialize(deserializer)?;
        let text = raw.question.or(raw.question_str).ok_or_else(|| de::Error::missing_field("question"))?;
        let mut paths: Vec<Id> = raw.file_path.into_iter().chain(raw.image_path).collect();
        let image = raw.image_id.or_else(|| paths.first().cloned());
        let image = image.ok_or_else(|| de::Error::custom("missing field `image_id` or `file_path`"))?;
        paths.extend(raw.feature_path);
        let size = boxes::size(raw.image_width, raw.image_height);
        let words = rosetta::words(raw.ocr_tokens, raw.ocr_info, raw.ocr_normalized_boxes, size);
        Ok(Self {
            id: raw.question_id,
            text,
            answers: raw.answers.or(raw.valid_answers),
            picture: Picture { image, paths, size, words, object_boxes: raw.obj_normalized_boxes },
        })
    }
}
