//! Predictions in EvalAI's and LLaVA's formats, and their join with the annotations for scoring.

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use serde::{Deserialize, Deserializer, Serialize, de};
use tokenizers::NormalizedString;

use crate::id::{align, check_ids};
use crate::io::json::write_json;
use crate::io::rows;
use crate::io::strings::{Text, text};
use crate::questions::{Answers, read_asked};
use crate::record::check_answers;
use crate::{DataError, Id, Result, Subject};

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

/// A row of either format.
struct Row {
    prediction: Prediction,
    /// For LLaVA, the question as [`key`] gives it. `question_id` is then the image's id.
    asked: Option<String>,
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with `question_id` and `answer`")]
        struct Raw<'a> {
            question_id: Id,
            #[serde(default, deserialize_with = "present")]
            answer: Option<String>,
            #[serde(borrow)]
            text: Option<Text<'a>>,
            prompt: Option<serde_json::Value>,
        }
        fn present<'de, D: Deserializer<'de>>(
            deserializer: D,
        ) -> std::result::Result<Option<String>, D::Error> {
            text(deserializer).map(Some)
        }

        let Raw { question_id, answer, text, prompt } = Raw::deserialize(deserializer)?;
        let (answer, asked) = match (answer, text, prompt.as_ref().and_then(|prompt| prompt.as_str())) {
            (Some(answer), ..) => (answer, None),
            (None, Some(text), Some(prompt)) => (text.into(), Some(key(prompt))),
            _ => return Err(de::Error::custom("missing field `answer`, or LLaVA's `text` and `prompt`")),
        };
        Ok(Self { prediction: Prediction { question_id, answer }, asked })
    }
}

/// What a question and a prompt that asks it have in common.
fn key(text: &str) -> String {
    let line = text.trim_start().lines().next().unwrap_or_default().trim_end();
    NormalizedString::from(line).nfc().get().to_lowercase()
}

fn read_rows(path: &Path) -> Result<Vec<Row>> {
    rows::read(path, &["question_id", "answer", "text", "prompt"])
}

fn checked(path: &Path, predictions: Vec<Prediction>) -> Result<Vec<Prediction>> {
    let ids = predictions.iter().map(|prediction| &prediction.question_id);
    check_ids(path, "predictions", Subject::Question, ids).map(|()| predictions)
}

/// Reads `[{"question_id": ..., "answer": ...}]`, or the same as JSON Lines, in the file's order.
///
/// # Errors
/// The file is malformed, has no predictions or repeats an id. LLaVA's files name no questions, so only
/// [`join_predictions`] reads them.
pub fn read_predictions(path: impl AsRef<Path>) -> Result<Vec<Prediction>> {
    let path = path.as_ref();
    let rows = read_rows(path)?;
    if rows.iter().any(|row| row.asked.is_some()) {
        return Err(DataError::format(
            path,
            "LLaVA's predictions can only be read together with their questions",
        ));
    }
    checked(path, rows.into_iter().map(|row| row.prediction).collect())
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
    #[serde(default)]
    valid_answers: Answers,
}

/// Gives each of LLaVA's rows the id of its question. Like questions about one image are taken in order.
fn identify(predictions: &Path, rows: &mut [Row], annotations: &Path) -> Result<()> {
    let questions = read_asked(annotations)?;
    let mut by_image: HashMap<(Id, String), VecDeque<&Id>> = HashMap::new();
    for question in &questions {
        by_image
            .entry((question.picture.image.clone(), key(&question.text)))
            .or_default()
            .push_back(&question.id);
    }
    let by_id: HashMap<&Id, &str> =
        questions.iter().map(|question| (&question.id, &*question.text)).collect();
    for Row { prediction: Prediction { question_id: id, .. }, asked } in rows {
        let Some(asked) = asked else { continue };
        match by_image.get_mut(&(id.clone(), asked.clone())) {
            // The last id stays, so that one prediction too many is reported as a repeat.
            Some(ids) if ids.len() > 1 => *id = ids.pop_front().unwrap_or(id).clone(),
            Some(ids) => *id = ids[0].clone(),
            // LLaVA's scripts for other sets keep the question's own id.
            None if by_id.get(id).is_some_and(|text| key(text) == *asked) => {}
            None => {
                let problem = format!("has no question {asked:?} in {}", annotations.display());
                return Err(DataError::image(predictions, id, problem));
            }
        }
    }
    Ok(())
}

/// Pairs each question in `annotations`, in that file's order, with its prediction.
///
/// Only `question_id` and `answers` are read from the annotations, so scoring needs no OCR. LLaVA's
/// predictions are matched by the image's id and the first line of their prompt, in lower case.
///
/// # Errors
/// Either file is malformed, is empty or repeats an id; a question has no answers or no prediction; or a
/// prediction is for a question that is not there.
pub fn join_predictions(
    predictions: impl AsRef<Path>,
    annotations: impl AsRef<Path>,
) -> Result<Vec<Answered>> {
    let (predictions, annotations) = (predictions.as_ref(), annotations.as_ref());
    let mut predicted = read_rows(predictions)?;
    if predicted.iter().any(|row| row.asked.is_some()) {
        identify(predictions, &mut predicted, annotations)?;
    }
    let predicted = checked(predictions, predicted.into_iter().map(|row| row.prediction).collect())?;
    let questions: Vec<Annotation> = rows::read(annotations, &["question_id", "answers"])?;
    let (ids, answers): (Vec<_>, Vec<_>) =
        questions.into_iter().map(|row| (row.question_id, row.answers.or(row.valid_answers))).unzip();
    check_ids(annotations, "questions", Subject::Question, ids.iter())?;
    check_answers(annotations, ids.iter().zip(answers.iter().map(Vec::as_slice)))?;

    let predicted = predicted.into_iter().map(|row| (row.question_id, row.answer));
    let predicted = align(Subject::Question, (predictions, predicted), (annotations, &ids))?;
    let rows = ids.into_iter().zip(predicted).zip(answers);
    Ok(rows.map(|((id, prediction), answers)| Answered { id, prediction, answers }).collect())
}
