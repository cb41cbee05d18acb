//! Caption scores against `rouge_score`, NLTK and the SciCap organisers.
//!
//! `tests/oracle/caption_metrics.py` writes `fixtures/captions.json`, or a larger file of the same form that
//! `SAL_CAPTION_FIXTURE` names.

use std::path::PathBuf;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sal_metrics::{
    MAX_TEXT_BYTES, MetricsError, NormalizedRouge2, Rouge, bleu4, caption_length, mean_rouge,
    random_baseline, rouge, score_captions,
};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
struct Case {
    prediction: String,
    reference: String,
    rouge: [f64; 3],
    bleu4: f64,
    length: usize,
}

fn cases() -> Vec<Case> {
    let larger = std::env::var_os("SAL_CAPTION_FIXTURE").map(|path| std::fs::read_to_string(path).unwrap());
    serde_json::from_str(larger.as_deref().unwrap_or(include_str!("fixtures/captions.json"))).unwrap()
}

fn values(rouge: Rouge) -> [f64; 3] {
    [rouge.rouge1, rouge.rouge2, rouge.rouge_l]
}

#[track_caller]
fn assert_close<const N: usize>(got: [f64; N], want: [f64; N], tolerance: f64, what: &str) {
    let close = got.iter().zip(want).all(|(got, want)| (got - want).abs() <= tolerance);
    assert!(close, "{what:?}: got {got:?}, want {want:?}");
}

#[test]
fn rouge_and_bleu_equal_rouge_score_and_nltk() {
    for case in cases() {
        assert_close(values(rouge(&case.prediction, &case.reference)), case.rouge, 1e-12, &case.prediction);
        assert_close([bleu4(&case.prediction, &case.reference)], [case.bleu4], 1e-12, &case.prediction);
    }
}

#[test]
fn lengths_equal_word_tokenize() {
    let lengths =
        cases().into_iter().map(|case| (caption_length(&case.prediction), case.length, case.prediction));
    let wrong: Vec<_> = lengths.filter(|(got, want, _)| got != want).collect();
    assert!(wrong.is_empty(), "{} differ, such as {:?}", wrong.len(), &wrong[..wrong.len().min(20)]);
}

#[test]
fn a_set_gives_its_means_on_any_number_of_threads() {
    let cases = cases();
    let many = || cases.iter().cycle().take(cases.len().max(800));
    let score = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| score_captions(many().map(|case| (&*case.prediction, &*case.reference)))).unwrap()
    };
    let got = score(1);
    assert_eq!(got, score(3));
    let rows =
        many().map(|case| [case.rouge[0], case.rouge[1], case.rouge[2], case.bleu4, case.length as f64]);
    let sums = rows.fold([0.0; 5], |sums, row| std::array::from_fn(|at| sums[at] + row[at]));
    let want = sums.map(|sum| sum / many().count() as f64);
    assert_close([got.rouge1, got.rouge2, got.rouge_l, got.bleu4, got.mean_length], want, 1e-11, "means");
}

#[test]
fn the_curve_is_linear_between_and_beyond_its_points() {
    // From SciPy's `interp1d(fill_value="extrapolate")` on the organisers' table.
    for (length, want) in [
        (1.0, [0.0235363339, -0.0014572892, 0.0264658685]),
        (5.0, [0.0835545269, 0.01986313, 0.076574124]),
        (15.0, [0.1778089853, 0.0570583061, 0.1470605998]),
        (40.0, [0.2290903995, 0.0826464828, 0.1743470325]),
        (200.0, [0.2147410748, 0.1077489668, 0.1590998842]),
        (500.0, [0.1178283565, 0.0983190026, 0.1115214772]),
    ] {
        assert_close(values(random_baseline(length)), want, 1e-9, &length.to_string());
    }
}

#[test]
fn a_normalised_score_is_absent_where_the_curve_is_not_positive() {
    let scores = score_captions([("Figure", "Figure 1")]).unwrap();
    assert!(scores.rouge1_normalized.is_some() && scores.rouge_l_normalized.is_some());
    assert_eq!(serde_json::to_value(scores).unwrap().get("rouge2_normalized"), Some(&Value::Null));
}

#[test]
fn the_floor_keeps_a_bare_label_from_winning() {
    let reference = "Figure 3: test error of the wide network against the number of epochs of training";
    let (label, real) = ("Figure 3", "Figure 3: the test error of a network over all of its many epochs");
    let (floored, bare) = (NormalizedRouge2::default(), NormalizedRouge2::new(2).unwrap());
    // The label has one of the reference's 14 bigrams.
    assert_close([floored.score(label, reference)], [2.0 / 15.0 / 0.0570583061], 1e-6, "floored");
    assert!(floored.score(label, reference) < floored.score(real, reference));
    assert!(bare.score(label, reference) > bare.score(real, reference));
    assert_eq!(floored.score(&"figure 3 ".repeat(2000), reference), 0.0);

    assert_eq!(NormalizedRouge2::new(1), Err(MetricsError::LengthFloor(1)));
    assert_eq!(serde_json::from_str::<NormalizedRouge2>("15").unwrap(), floored);
    assert!(serde_json::from_str::<NormalizedRouge2>("0").is_err());
}

#[test]
fn consensus_follows_equation_5() {
    let metric = NormalizedRouge2::default();
    assert_eq!(metric.consensus(&[""; 0]), None);
    assert_eq!(metric.consensus(&["alone"]), Some(0));
    assert_eq!(metric.consensus(&["", "a b", "c d"]), Some(0));
    assert_eq!(metric.consensus(&["a b x y", "c d z w", "a b c d"]), Some(2));
    assert_eq!(metric.consensus(&["x y", "a b c", "a b", "a b c"]), Some(1));
    // The F1 is the same both ways, so the caption whose partner is shorter wins, unless the floor levels them.
    let two = ["a b c", "a b c d e f"];
    assert_eq!(NormalizedRouge2::new(2).unwrap().consensus(&two), Some(1));
    assert_eq!(metric.consensus(&two), Some(0));
}

#[test]
fn empty_sets_and_huge_texts_are_refused() {
    assert_eq!(mean_rouge([]), Err(MetricsError::NoTexts));
    let longest = "y".repeat(MAX_TEXT_BYTES);
    assert_eq!(score_captions([(&*longest, &*longest)]).unwrap().rouge1, 1.0);
    let too_long = longest + "y";
    assert_eq!(score_captions([("a", "a"), ("a", &*too_long)]), Err(MetricsError::TextTooLong { index: 1 }));
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_texts_score_in_range(a in r#"([ab .?'")”\n]|\PC){0,40}"#, b in r"([ab .]|\PC){0,40}") {
        let scores = rouge(&a, &b);
        prop_assert_eq!(scores, rouge(&b, &a));
        prop_assert!(scores.rouge_l <= scores.rouge1);
        prop_assert!(values(scores).into_iter().chain([bleu4(&a, &b)]).all(|score| (0.0..=1.0).contains(&score)));
        prop_assert!(caption_length(&a) >= a.split_whitespace().count());
    }
}

fn real(name: &str) -> Value {
    let folder = PathBuf::from(std::env::var_os("SAL_DATA").expect("SAL_DATA names the data folder"));
    serde_json::from_str(&std::fs::read_to_string(folder.join(name)).unwrap()).unwrap()
}

fn caption(row: &Value) -> &str {
    row["caption"].as_str().unwrap()
}

#[test]
#[ignore = "needs real data"]
fn first_mentions_get_their_expected_scores() {
    let (predictions, annotations) = (real("scores/scicap_first_mention.json"), real("scicap/val.json"));
    let mut pairs = Vec::new();
    for row in predictions.as_array().unwrap() {
        let mut figures = annotations["annotations"].as_array().unwrap().iter();
        let reference = caption(figures.find(|figure| figure["image_id"] == row["image_id"]).unwrap());
        let [rouge1, rouge2, rouge_l] = values(rouge(caption(row), reference));
        let want = ["rouge1", "rouge2", "rougeL", "bleu4"]
            .map(|key| row[format!("expected_{key}")].as_f64().unwrap());
        assert_close([rouge1, rouge2, rouge_l, bleu4(caption(row), reference)], want, 6e-7, caption(row));
        pairs.push((caption(row), reference));
    }
    let got = score_captions(pairs).unwrap();
    assert_eq!(got.count, 200);
    let want = [0.39176, 0.18616, 0.30315, 0.05796];
    assert_close([got.rouge1, got.rouge2, got.rouge_l, got.bleu4], want, 6e-6, "totals");
}

#[test]
#[ignore = "needs real data"]
fn the_organisers_example_gets_their_scores() {
    let [submission, annotations, expected] = ["submission", "annotations", "expected"]
        .map(|name| real(&format!("scores/scicap_example/{name}.json")));
    let got = score_captions([(caption(&submission[0]), caption(&annotations["annotations"][0]))]).unwrap();
    for (key, got) in [
        ("BLEU-4", got.bleu4),
        ("Rouge-1", got.rouge1),
        ("Rouge-2", got.rouge2),
        ("Rouge-L", got.rouge_l),
        ("Rouge-1-normalized", got.rouge1_normalized.unwrap()),
        ("Rouge-2-normalized", got.rouge2_normalized.unwrap()),
        ("Rouge-L-normalized", got.rouge_l_normalized.unwrap()),
    ] {
        assert_close([got], [expected[key].as_f64().unwrap()], 1e-8, key);
    }
}
