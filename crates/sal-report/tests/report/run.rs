use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sal_report::{Bias, Run, Validation};

use crate::*;

/// The chart with this title.
fn chart<'a>(html: &'a str, title: &str) -> &'a str {
    all(html, &format!("<figcaption>{title} (.*?)</figure>"))[0]
}

fn points(chart: &str, shape: &str) -> Vec<[f64; 2]> {
    let pairs = all(chart, &format!(r#"<{shape} points="([^"]*)""#))[0].split_whitespace();
    pairs.map(|pair| <[_; 2]>::from(pair.split_once(',').unwrap()).map(|at| at.parse().unwrap())).collect()
}

fn labels(chart: &str) -> Vec<&str> {
    all(chart, "<text[^>]*>([^<]*)")
}

#[test]
fn a_curve_passes_through_its_values() {
    let html = page(&of_run(run_with([4.0, 3.0, 1.0, 2.0])));
    let loss = chart(&html, "Loss");
    assert_eq!(points(loss, "polyline"), [[25.0, 0.0], [50.0, 25.0], [75.0, 75.0], [100.0, 50.0]]);
    assert_eq!(labels(loss), ["0", "1", "2", "3", "4", "0", "1", "2", "3", "4"]);
    assert_eq!(tiles(&html)[..2], ["Steps 4 median 900 tokens&#x2f;s", "Final loss 2.00 at the last step"]);

    let html = page(&of_run(run_with([100.0, 10.0, 1.0, 0.01])));
    let loss = chart(&html, "Loss");
    assert_eq!(points(loss, "polyline"), [[25.0, 0.0], [50.0, 25.0], [75.0, 50.0], [100.0, 100.0]]);
    assert!(loss.contains("log scale") && labels(loss).starts_with(&["0.01", "0.1", "1", "10", "100"]));
}

#[test]
fn a_long_run_makes_a_small_page_that_keeps_a_spike() {
    let mut run = run_with((1..=100_000).map(|step| if step == 75_000 { 10.0 } else { 2.0 }));
    let validation = |step| Validation { step, score: (step % 2 == 0).then_some(step as f64), best: true };
    run.validations = (1..=100_000).map(validation).collect();
    let html = page(&of_run(run));
    assert!(html.len() < 60_000, "{} bytes", html.len());
    let loss = chart(&html, "Loss");
    let peaks: Vec<_> = points(loss, "polygon").into_iter().filter(|[_, y]| *y < 80.0).collect();
    assert_eq!(peaks, [[74.75, 0.0]]);
    assert!(labels(loss).ends_with(&["60k", "80k", "100k"]));
    assert_eq!(tiles(&html)[1], "Final loss 2.00 mean of 2,000 steps");
}

#[test]
fn the_saved_model_and_collapses_are_marked() {
    let mut run = run_with([1.0; 4]);
    run.validations = [(Some(20.0), true), (Some(40.0), true), (None, false), (Some(30.0), false)]
        .into_iter()
        .zip(1..)
        .map(|((score, best), step)| Validation { step, score, best })
        .collect();
    let html = page(&of_run(run));
    let score = chart(&html, "Validation score");
    assert!(score.contains(r#""best" cx="50.0%" cy="0.0%""#) && score.contains(r#""rule" x1="75.0%""#));
    assert_eq!(tiles(&html)[2], "Best validation 40.00 saved at step 2");
    assert!(html.contains("collapsed at 1 validation,"));
}

#[test]
fn heat_maps_share_one_scale_that_is_clear_at_zero() {
    let html = page(&of_run(Run { steps: Vec::new(), ..run_with([]) }));
    assert!(!html.contains("id=\"training\""));
    let maps = pictures(section(&html, "bias"));
    // Opacity, negative where the colour is blue. The table's last row is out of reach, so 4 is the limit.
    let shades = |map: &image::RgbaImage| -> Vec<i32> {
        map.pixels().map(|pixel| i32::from(pixel[3]) * if pixel[2] > pixel[0] { -1 } else { 1 }).collect()
    };
    assert_eq!(shades(&maps[0]), [-64, 64, -64, 64, 128, 64, -64, 64, -64]);
    assert_eq!(shades(&maps[1]), [0, -255, 0, -255, 0, -255, 0, -255, 0]);
    let legend = shades(&maps[2]);
    assert_eq!([legend[0], legend[legend.len() / 2], legend[legend.len() - 1]], [-255, 0, 255]);
    assert!(words_of(&html).contains("Head 0 -1.00 to 2.00 Head 1 -4.00 to 0 -4.00, attends less 0 4.00"));
}

#[test]
fn values_that_cannot_be_drawn_are_refused() {
    assert_eq!(
        refusal(&of_run(run_with([1.0, f64::NAN]))),
        "model: the loss at step 2 is not a finite number"
    );
    for (table, buckets, problem) in [
        (vec![vec![f32::NAN]], vec![0], "not a finite number"),
        (vec![vec![0.0]], vec![1], "not in its table"),
        (vec![vec![]], vec![0], "some head"),
        (vec![vec![0.0]], vec![0; 4], "square"),
        (vec![vec![0.0]], vec![], "square"),
    ] {
        let run = Run { bias: Some(Bias { table, buckets }), ..run_with([1.0]) };
        assert!(refusal(&of_run(run)).contains(problem), "{problem}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_finite_log_stays_inside_its_chart(
        log in prop::collection::vec((prop_oneof![0..9u64, any::<u64>()], any::<f32>()), 1..5),
    ) {
        let mut run = run_with(log.iter().map(|&(_, loss)| loss.into()));
        run.steps.iter_mut().zip(&log).for_each(|(each, &(step, _))| each.step = step);
        let html = page(&of_run(run));
        let loss = chart(&html, "Loss");
        prop_assert!(points(loss, "polyline").as_flattened().iter().all(|at| (0.0..=100.0).contains(at)));
        prop_assert!((4..=16).contains(&labels(loss).len()) && !loss.contains("NaN"), "{loss}");
    }
}
