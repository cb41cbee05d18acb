//! Predictions in EvalAI's format, and their join with the annotations for scoring.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::id::{align, check_ids};
use crate::io::json::{read_rows, text, write_json};
use crate::questions::Answers;
use crate::record::check_answers;
use crate::{Id, Result, Subject};

/// A model's answer to one question.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(expecting = "an object with `question_id` and `answer`")]
pub struct Prediction {
    /// The question's id.
    pub question_id: Id,
    /// The answer, which may be empty.
    #[serde(deserialize_with = "text")]
    pub answer: String,
}

/// Reads `[{"question_id": ..., "answer": ...}]`, in the file's order.
///
/// # Errors
/// The file is malformed, has no predictions or repeats an id.
pub fn read_predictions(path: impl AsRef<Path>) -> Result<Vec<Prediction>> {
    let path = path.as_ref();
    let predictions: Vec<Prediction> = read_rows(path)?;
    check_ids(
        path,
        "predictions",
        Subject::Question,
        predictions.iter().map(|prediction| &prediction.question_id),
    )?;
    Ok(predictions)
}

/// Writes predictions as EvalAI takes them, in the given order, through [`write_atomic`](crate::write_atomic).
pub fn write_predictions(path: impl AsRef<Path>, predictions: &[Prediction]) -> Result<()> {
    write_json(path.as_ref(), predictions)
}

/// A prediction beside the answers that it is scored against.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Answered {
    /// The question's id.
    pub id: Id,
    /// The predicted answer.
    pub prediction: String,
    /// The reference answers; never empty.
    pub answers: Vec<String>,
}

impl Answered {
    /// `(prediction, answers)`, the form that a scorer takes.
    pub fn as_pair(&self) -> (&str, &[String]) {
        (&self.prediction, &self.answers)
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `question_id` and `answers`")]
struct Annotation {
    question_id: Id,
    #[serde(default)]
    answers: Answers,
}

/// Pairs each question in `annotations`, in that file's order, with its prediction.
///
/// Only `question_id` and `answers` are read from the annotations, so scoring needs no OCR.
///
/// # Errors
/// Either file is malformed, is empty or repeats an id; a question has no answers or no prediction; or a
/// prediction is for a question that is not there.
pub fn join_predictions(
    predictions: impl AsRef<Path>,
    annotations: impl AsRef<Path>,
) -> Result<Vec<Answered>> {
    let (predictions, annotations) = (predictions.as_ref(), annotations.as_ref());
    let predicted = read_predictions(predictions)?;
    let questions: Vec<Annotation> = read_rows(annotations)?;
    let (ids, answers): (Vec<_>, Vec<_>) =
        questions.into_iter().map(|row| (row.question_id, row.answers.0)).unzip();
    check_ids(annotations, "questions", Subject::Question, ids.iter())?;
    check_answers(annotations, ids.iter().zip(answers.iter().map(Vec::as_slice)))?;

    let predicted = predicted.into_iter().map(|row| (row.question_id, row.answer));
    let predicted = align(Subject::Question, (predictions, predicted), (annotations, &ids))?;
    let rows = ids.into_iter().zip(predicted).zip(answers);
    Ok(rows.map(|((id, prediction), answers)| Answered { id, prediction, answers }).collect())
}
