//! Accuracy of one prediction, and the soft scores that training uses as targets.

use std::collections::HashMap;

use crate::normalize_answer;

/// How many people answered each TextVQA question.
const FULL_PANEL: usize = 10;

/// TextVQA accuracy, from 0 to 1.
///
/// Each answer is left out in turn, the prediction gets `min(matches / 3, 1)` against the rest, and the
/// results are averaged. With ten answers, 1, 2, 3 and 4 matches score 0.3, 0.6, 0.9 and 1. Full marks
/// always take four matches, so the rule does not suit questions with one or two answers: see
/// [`stvqa_accuracy`]. With no answers the score is 0.
pub fn textvqa_accuracy(prediction: &str, answers: &[impl AsRef<str>]) -> f64 {
    leave_one_out(count_matches(prediction, answers), answers.len())
}

/// ST-VQA accuracy: 1 if the normalised prediction equals any normalised answer, else 0.
pub fn stvqa_accuracy(prediction: &str, answers: &[impl AsRef<str>]) -> f64 {
    f64::from(count_matches(prediction, answers) > 0)
}

/// Each distinct answer, in first-seen order, with its training score.
///
/// The score is the leave-one-out score of [`textvqa_accuracy`], or 1 when there are fewer than ten
/// answers. Answers are compared as written: lower-case them first if case should not matter.
///
/// ```
/// let answers = ["pepsi", "coke", "coke", "coke", "coke", "coke", "coke", "coke", "coke", "pepsi"];
/// assert_eq!(sal_metrics::soft_scores(&answers), [("pepsi".into(), 0.6), ("coke".into(), 1.0)]);
/// ```
pub fn soft_scores(answers: &[impl AsRef<str>]) -> Vec<(String, f64)> {
    let mut votes: HashMap<&str, usize> = HashMap::new();
    for answer in answers {
        *votes.entry(answer.as_ref()).or_default() += 1;
    }
    let total = answers.len();
    let score = |matches| if total < FULL_PANEL { 1.0 } else { leave_one_out(matches, total) };
    answers
        .iter()
        .filter_map(|answer| votes.remove_entry(answer.as_ref()))
        .map(|(answer, matches)| (answer.to_owned(), score(matches)))
        .collect()
}

fn count_matches(prediction: &str, answers: &[impl AsRef<str>]) -> usize {
    let prediction = normalize_answer(prediction);
    answers.iter().filter(|answer| normalize_answer(answer.as_ref()) == prediction).count()
}

fn leave_one_out(matches: usize, total: usize) -> f64 {
    if matches == 0 {
        return 0.0;
    }
    // Leaving out a matching answer costs one match; leaving out any other costs none.
    let thirds = matches * (matches - 1).min(3) + (total - matches) * matches.min(3);
    thirds as f64 / (3 * total) as f64
}
