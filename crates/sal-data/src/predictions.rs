//! Predictions in EvalAI's format, and their join with the annotations for scoring.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize};

use crate::id::check_ids;
use crate::io::json::{Text, read_rows, write_json};
use crate::questions::Answers;
use crate::record::check_answers;
use crate::{DataError, Id, IdList, Result};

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

fn text<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<String, D::Error> {
    Text::deserialize(deserializer).map(String::from)
}

/// Reads `[{"question_id": ..., "answer": ...}]`, in the file's order.
///
/// # Errors
/// The file is malformed, has no predictions or repeats an id.
pub fn read_predictions(path: impl AsRef<Path>) -> Result<Vec<Prediction>> {
    let path = path.as_ref();
    let predictions: Vec<Prediction> = read_rows(path)?;
    check_ids(path, "predictions", predictions.iter().map(|prediction| &prediction.question_id))?;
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
    check_ids(annotations, "questions", questions.iter().map(|question| &question.question_id))?;
    check_answers(
        annotations,
        questions.iter().map(|question| (&question.question_id, &question.answers.0[..])),
    )?;

    let mut unclaimed: HashMap<&Id, &str> =
        predicted.iter().map(|p| (&p.question_id, p.answer.as_str())).collect();
    let (mut joined, mut missing) = (Vec::with_capacity(questions.len()), Vec::new());
    for Annotation { question_id: id, answers } in questions {
        match unclaimed.remove(&id) {
            Some(prediction) => {
                joined.push(Answered { id, prediction: prediction.into(), answers: answers.0 })
            }
            None => missing.push(id),
        }
    }
    if missing.is_empty() && unclaimed.is_empty() {
        return Ok(joined);
    }
    Err(DataError::Mismatch {
        predictions: predictions.into(),
        annotations: annotations.into(),
        missing: IdList(missing),
        extra: predicted.iter().map(|p| &p.question_id).filter(|id| unclaimed.contains_key(id)).collect(),
    })
}
