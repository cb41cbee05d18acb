//! The sections for question answering: scores, accuracy by answer length, and examples.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::RangeInclusive;

use rayon::prelude::*;
use sal_data::Answered;
use sal_metrics::{Benchmark, anls};
use serde::Serialize;

use crate::scene::{Drawing, Scenes};
use crate::view::{Tile, clip, counted, grouped, id_name, place, spread};
use crate::{Predictions, ReportError, Result};

/// The most characters shown of a question or an answer, and the most distinct answers.
const TEXT_CHARS: usize = 300;
const MAX_ANSWERS: usize = 4;

/// An answer is right from this accuracy on. In TextVQA that takes two of the ten answers.
const RIGHT: f64 = 0.5;

/// The rows of the table, by words in the answer. The last two are those of the SaL paper's Table 9.
const LENGTHS: [(&str, RangeInclusive<usize>); 5] = [
    ("1 word", 0..=1),
    ("2 words", 2..=2),
    ("3 words", 3..=3),
    ("3 or fewer", 0..=3),
    ("More than 3", 4..=usize::MAX),
];

#[derive(Serialize)]
pub(crate) struct Answers {
    tiles: Vec<Tile>,
    lengths: Vec<Length>,
    /// The right answers and the wrong ones, if any are shown.
    groups: Vec<Group>,
}

#[derive(Serialize)]
struct Length {
    label: &'static str,
    answers: String,
    share: String,
    /// `None` if no answer has this length.
    scores: Option<Shown>,
}

#[derive(Serialize)]
struct Shown {
    accuracy: String,
    /// The accuracy, as a percentage of a bar.
    bar: f64,
    anls: String,
}

#[derive(Serialize)]
struct Group {
    name: &'static str,
    total: String,
    cards: Vec<Card>,
}

#[derive(Serialize)]
struct Card {
    id: String,
    question: String,
    prediction: String,
    /// The commonest answers, each with its votes.
    answers: Vec<(String, usize)>,
    more_answers: usize,
    scores: Shown,
    drawing: Drawing,
}

/// A question with its scores, both from 0 to 1.
struct Scored<'a> {
    question: &'a Answered,
    accuracy: f64,
    anls: f64,
}

impl Answers {
    pub fn new(
        files: &Predictions,
        answered: &[Answered],
        benchmark: Option<Benchmark>,
        examples: usize,
        scenes: Scenes,
    ) -> Result<Self> {
        let benchmark = choose(benchmark, answered, files)?;
        let total = benchmark.score(answered.iter().map(Answered::as_pair)).map_err(|e| files.unscored(e))?;
        let scored: Vec<Scored> = answered.par_iter().map(|each| Scored::new(each, benchmark)).collect();
        let lengths = LENGTHS.iter().map(|(label, words)| Length::new(label, words, &scored)).collect();

        let (right, wrong): (Vec<_>, Vec<_>) = scored.into_iter().partition(|each| each.accuracy >= RIGHT);
        // Each kind gets half of the examples, and what the other leaves.
        let wrong_shown = wrong.len().min(examples - right.len().min(examples / 2));
        let mut groups = vec![
            Group::new("right", &right, examples - wrong_shown, scenes)?,
            Group::new("wrong", &wrong, wrong_shown, scenes)?,
        ];
        groups.retain(|group| !group.cards.is_empty());

        let rule = match benchmark {
            Benchmark::TextVqa => "by TextVQA's rule",
            Benchmark::StVqa => "by ST-VQA's rule",
        };
        let split = format!("{} right, {} wrong", grouped(right.len() as u64), grouped(wrong.len() as u64));
        let tiles = vec![
            Tile::new("Accuracy", format!("{:.2}", total.accuracy), rule),
            Tile::new("ANLS", format!("{:.4}", total.anls), "similarity, from 0 to 1"),
            Tile::new("Questions", grouped(total.count as u64), split),
        ];
        Ok(Self { tiles, lengths, groups })
    }
}

fn choose(given: Option<Benchmark>, answered: &[Answered], files: &Predictions) -> Result<Benchmark> {
    let counts = || answered.iter().map(|each| each.answers.len());
    let benchmark = given.unwrap_or(Benchmark::suiting(counts()));
    match benchmark.unscorable(counts()) {
        Some(lone) => Err(ReportError::LoneAnswer {
            annotations: files.annotations.clone(),
            id: answered[lone].id.clone(),
        }),
        None => Ok(benchmark),
    }
}

impl<'a> Scored<'a> {
    fn new(question: &'a Answered, benchmark: Benchmark) -> Self {
        let (prediction, answers) = question.as_pair();
        Self { question, accuracy: benchmark.accuracy(prediction, answers), anls: anls(prediction, answers) }
    }
}

impl Shown {
    fn new(accuracy: f64, anls: f64) -> Self {
        let percent = 100.0 * accuracy;
        Self { accuracy: format!("{percent:.2}"), bar: place(percent), anls: format!("{anls:.4}") }
    }
}

impl Length {
    /// Every reference answer counts, as an equal part of its question, so the rows average to the totals.
    fn new(label: &'static str, words: &RangeInclusive<usize>, scored: &[Scored]) -> Self {
        let (mut count, mut weight, mut accuracy, mut anls) = (0, 0.0, 0.0, 0.0);
        for each in scored {
            let answers = &each.question.answers;
            let here = answers.iter().filter(|text| words.contains(&text.split_whitespace().count())).count();
            let part = here as f64 / answers.len() as f64;
            count += here as u64;
            weight += part;
            accuracy += part * each.accuracy;
            anls += part * each.anls;
        }
        Self {
            label,
            answers: grouped(count),
            share: format!("{:.1}%", 100.0 * weight / scored.len() as f64),
            scores: (count > 0).then(|| Shown::new(accuracy / weight, anls / weight)),
        }
    }
}

impl Group {
    fn new(name: &'static str, scored: &[Scored], shown: usize, scenes: Scenes) -> Result<Self> {
        let cards = spread(scored, shown).into_par_iter().map(|each| Card::new(each, scenes));
        Ok(Self { name, total: counted(scored.len(), "question"), cards: cards.collect::<Result<_>>()? })
    }
}

impl Card {
    fn new(scored: &Scored, scenes: Scenes) -> Result<Self> {
        let Answered { id, prediction, answers } = scored.question;
        let (scene, prediction) = (scenes(id)?, clip(prediction.trim(), TEXT_CHARS));
        let votes = votes(answers);
        let answers: Vec<_> = votes
            .iter()
            .take(MAX_ANSWERS)
            .map(|&(answer, votes)| (clip(answer, TEXT_CHARS), votes))
            .collect();
        // A right prediction is itself an answer, though perhaps not the commonest.
        let answer = if scored.accuracy >= RIGHT { &prediction } else { &answers[0].0 };
        Ok(Self {
            id: id_name(id),
            question: clip(&scene.question, TEXT_CHARS),
            drawing: Drawing::new(scene, &prediction, answer)?,
            more_answers: votes.len() - answers.len(),
            scores: Shown::new(scored.accuracy, scored.anls),
            prediction,
            answers,
        })
    }
}

/// Each distinct answer with its count, commonest first, and otherwise in the file's order.
fn votes(answers: &[String]) -> Vec<(&str, usize)> {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for answer in answers {
        *counts.entry(answer).or_default() += 1;
    }
    let mut votes: Vec<_> =
        answers.iter().filter_map(|answer| counts.remove_entry(answer.as_str())).collect();
    votes.sort_by_key(|&(_, count)| Reverse(count));
    votes
}
