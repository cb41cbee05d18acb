//! Edge cases, errors and properties that hold for any text.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sal_metrics::{
    Benchmark, MAX_ANSWER_CHARS, MetricsError, anls, normalize_answer, soft_scores, stvqa_accuracy,
    textvqa_accuracy,
};

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}

#[test]
fn soft_scores_follow_the_votes_in_first_seen_order() {
    let scores = soft_scores(&["c", "d", "a", "d", "b", "c", "d", "b", "c", "d"]);
    assert_eq!(scores, [("c".into(), 0.9), ("d".into(), 1.0), ("a".into(), 0.3), ("b".into(), 0.6)]);
}

#[test]
fn fewer_than_ten_answers_each_score_one() {
    assert_eq!(soft_scores(&["b", "B", "b"]), [("b".into(), 1.0), ("B".into(), 1.0)]);
    assert_eq!(soft_scores(&["x"; 0]), []);
}

#[test]
fn two_blank_texts_are_identical() {
    assert_eq!(anls(" ", &[""]), 1.0);
}

#[test]
fn no_answers_score_zero() {
    let none = strings(&[]);
    assert_eq!([textvqa_accuracy("", &none), stvqa_accuracy("", &none), anls("", &none)], [0.0; 3]);
}

#[test]
fn a_set_that_cannot_be_scored_is_an_error() {
    let (some, none, long) = (strings(&["x"]), strings(&[]), vec!["é".repeat(MAX_ANSWER_CHARS + 1)]);
    assert_eq!(Benchmark::TextVqa.score([]), Err(MetricsError::Empty));
    let second_is = |answers| Benchmark::StVqa.score([("x", &some[..]), ("x", answers)]);
    assert_eq!(second_is(&none), Err(MetricsError::NoAnswers { index: 1 }));
    assert_eq!(second_is(&long), Err(MetricsError::AnswerTooLong { index: 1 }));
}

#[test]
fn a_runaway_prediction_scores_zero() {
    let answers = ["é".repeat(MAX_ANSWER_CHARS)];
    let scores = Benchmark::StVqa.score([(&*"é.".repeat(200_000), &answers[..])]).unwrap();
    assert_eq!((scores.accuracy, scores.anls), (0.0, 0.0));
}

#[test]
fn names_and_scores_serialise_as_documented() {
    for (benchmark, name) in [(Benchmark::TextVqa, "textvqa"), (Benchmark::StVqa, "stvqa")] {
        assert_eq!(serde_json::to_value(benchmark).unwrap(), name);
        assert_eq!((benchmark.to_string(), name.parse()), (name.to_owned(), Ok(benchmark)));
    }
    assert!("docvqa".parse::<Benchmark>().unwrap_err().to_string().contains("docvqa"));

    let answers = strings(&["stop"]);
    let scores = Benchmark::StVqa.score([("Stop", &answers[..])]).unwrap();
    assert_eq!(serde_json::to_string(&scores).unwrap(), r#"{"count":1,"accuracy":100.0,"anls":1.0}"#);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_answer_matches_itself(text in any::<String>()) {
        let panel = [text.as_str(); 10];
        let scores = [textvqa_accuracy(&text, &panel), stvqa_accuracy(&text, &panel), anls(&text, &panel)];
        prop_assert_eq!(scores, [1.0; 3]);
    }

    #[test]
    fn normalised_words_are_joined_by_single_spaces(text in "[ab.,'s \t\u{a0}é5!-]{0,24}") {
        let normalized = normalize_answer(&text);
        prop_assert_eq!(&normalized.split_whitespace().collect::<Vec<_>>().join(" "), &normalized);
    }

    #[test]
    fn anls_is_thresholded_levenshtein_similarity(a in "[abé]{0,8}", b in "[abé]{0,8}") {
        let similarity = strsim::normalized_levenshtein(&a, &b);
        prop_assert_eq!(anls(&a, &[&b]), if similarity >= 0.5 { similarity } else { 0.0 });
    }
}
