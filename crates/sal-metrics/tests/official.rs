//! Agreement with the official scorers.
//!
//! `fixtures/official.json` holds what MMF's `EvalAIAnswerProcessor` (as shipped in lmms-eval 0.7.3) gives
//! for awkward texts, and MMF's accuracy and ANLS rules evaluated in Python with it and `editdistance`.

use std::collections::HashMap;
use std::path::PathBuf;

use sal_metrics::{Benchmark, anls, normalize_answer, textvqa_accuracy};
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Deserialize)]
struct Fixture {
    normalized: Vec<(String, String)>,
    textvqa: Vec<(String, Vec<String>, f64)>,
    anls: Vec<(String, Vec<String>, f64)>,
}

fn fixture() -> Fixture {
    serde_json::from_str(include_str!("fixtures/official.json")).unwrap()
}

#[track_caller]
fn assert_close(got: f64, want: f64, tolerance: f64, what: &str) {
    assert!((got - want).abs() <= tolerance, "{what}: got {got}, want {want}");
}

#[test]
fn normalisation_equals_evalai() {
    for (text, want) in fixture().normalized {
        assert_eq!(normalize_answer(&text), want, "{text:?}");
    }
}

#[test]
fn textvqa_accuracy_equals_leaving_each_answer_out() {
    for (prediction, answers, want) in fixture().textvqa {
        assert_close(textvqa_accuracy(&prediction, &answers), want, 1e-12, &format!("{answers:?}"));
    }
}

#[test]
fn anls_equals_mmf() {
    for (prediction, answers, want) in fixture().anls {
        assert_close(anls(&prediction, &answers), want, 1e-12, &prediction);
    }
}

fn real_path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SAL_DATA").expect("SAL_DATA names the data folder")).join(name)
}

fn real<T: DeserializeOwned>(name: &str) -> T {
    serde_json::from_str(&std::fs::read_to_string(real_path(name)).unwrap()).unwrap()
}

#[derive(Deserialize)]
struct Annotations {
    data: Vec<Annotation>,
}

#[derive(Deserialize)]
struct Annotation {
    question_id: u64,
    answers: Vec<String>,
}

#[derive(Deserialize)]
struct Scored {
    question_id: u64,
    answer: String,
    #[serde(alias = "expected_score")]
    expected_accuracy: f64,
    expected_anls: Option<f64>,
}

#[test]
#[ignore = "needs real data"]
fn public_predictions_get_their_official_scores() {
    for (benchmark, predictions, annotations, accuracy, mean_anls) in [
        (Benchmark::TextVqa, "scores/textvqa_m4c.json", "textvqa/val.json", 40.622, None),
        (Benchmark::TextVqa, "scores/textvqa_vlm.json", "textvqa/val.json", 72.477, None),
        (Benchmark::StVqa, "scores/stvqa_blip2.json", "scores/stvqa_annotations.json", 16.4, Some(0.22472)),
    ] {
        let answers: HashMap<u64, Vec<String>> =
            real::<Annotations>(annotations).data.into_iter().map(|a| (a.question_id, a.answers)).collect();
        let rows: Vec<Scored> = real(predictions);
        for row in &rows {
            let (answers, what) = (&answers[&row.question_id], format!("{predictions}, {}", row.question_id));
            assert_close(benchmark.accuracy(&row.answer, answers), row.expected_accuracy, 1e-6, &what);
            if mean_anls.is_some() {
                assert_close(anls(&row.answer, answers), row.expected_anls.unwrap(), 1e-6, &what);
            }
        }
        let scores =
            benchmark.score(rows.iter().map(|row| (&*row.answer, &*answers[&row.question_id]))).unwrap();
        assert_eq!(scores.count, answers.len());
        assert_close(scores.accuracy, accuracy, 5e-4, predictions);
        if let Some(want) = mean_anls {
            assert_close(scores.anls, want, 5e-6, predictions);
        }
    }
}

#[test]
#[ignore = "needs real data"]
fn every_official_contraction_applies() {
    let table = std::fs::read_to_string(real_path("scores/evalai_contractions.tsv")).unwrap();
    let rows: Vec<_> = table.lines().skip(1).map(|line| line.split_once('\t').unwrap()).collect();
    assert_eq!(rows.len(), 120);
    // Earlier steps lower-case a word and split it at `'s`, so such entries are never reached.
    for (from, to) in rows.into_iter().filter(|(from, _)| !from.contains('I') && !from.contains("'s")) {
        assert_eq!(normalize_answer(from), to);
    }
}
