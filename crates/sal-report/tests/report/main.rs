//! Pages made from small sets whose figures can be worked out on paper.

mod answers;
mod browser;
mod captions;
mod run;
mod text;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use sal_data::{Answered, Captioned, Word};
use sal_report::{Bias, Predictions, Report, Results, Run, Scene, Step, Validation};

fn answered(id: &str, prediction: &str, answers: &[&str]) -> Answered {
    let answers = answers.iter().map(|&answer| answer.into()).collect();
    Answered { id: id.into(), prediction: prediction.into(), answers }
}

fn captioned(id: &str, prediction: &str, reference: &str) -> Captioned {
    Captioned { id: id.into(), prediction: prediction.into(), reference: reference.into() }
}

fn word(text: &str, bbox: Option<[f32; 4]>) -> Word {
    Word { text: text.into(), bbox }
}

fn of_results(results: Results) -> Report {
    let predictions = Predictions { file: "p.json".into(), annotations: "a.json".into(), results };
    Report { predictions: Some(predictions), ..Report::default() }
}

fn of_answers(answered: Vec<Answered>) -> Report {
    of_results(Results::Answers { answered, benchmark: None })
}

fn of_run(run: Run) -> Report {
    Report { run: Some(run), ..Report::default() }
}

/// A run with these losses, one validation, and a bias for two heads on a grid of 2.
fn run_with(losses: impl IntoIterator<Item = f64>) -> Run {
    let step = |(loss, step)| Step { step, loss, rate: 2e-4, gradient_norm: 1.5, tokens_per_second: 900.0 };
    let table = vec![vec![2.0, 0.0], vec![1.0, -4.0], vec![-1.0, 0.0], vec![99.0, 99.0]];
    Run {
        folder: "model".into(),
        steps: losses.into_iter().zip(1..).map(step).collect(),
        validations: vec![Validation { step: 1, score: Some(50.0), best: true }],
        bias: Some(Bias { table, buckets: vec![2, 1, 2, 1, 0, 1, 2, 1, 2] }),
    }
}

/// The page, with the same scene for every example.
fn page_with(report: &Report, scene: &Scene) -> String {
    report.render(|_| Ok(scene.clone())).unwrap()
}

fn page(report: &Report) -> String {
    page_with(report, &Scene::default())
}

fn refusal(report: &Report) -> String {
    report.render(|_| Ok(Scene::default())).unwrap_err().to_string()
}

/// What the pattern's one group captures, at each match.
fn all<'a>(html: &'a str, pattern: &str) -> Vec<&'a str> {
    let pattern = Regex::new(&format!("(?s){pattern}")).unwrap();
    pattern.captures_iter(html).map(|found| found.get(1).unwrap().as_str()).collect()
}

fn section<'a>(html: &'a str, id: &str) -> &'a str {
    all(html, &format!(r#"<section id="{id}">(.*?)</section>"#))[0]
}

/// The text, with one space wherever there are tags.
fn words_of(html: &str) -> String {
    Regex::new("<[^>]*>").unwrap().replace_all(html, " ").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn tiles(html: &str) -> Vec<String> {
    all(html, r#"<div class="card">(<dt>.*?)</div>"#).into_iter().map(words_of).collect()
}

fn rows(html: &str) -> Vec<String> {
    all(html, "<tr[^>]*>(.*?)</tr>").into_iter().skip(1).map(words_of).collect()
}

fn ids(html: &str) -> Vec<&str> {
    all(html, r#"class="id">([^<]*)"#)
}

fn pictures(html: &str) -> Vec<image::RgbaImage> {
    let decode = |text| image::load_from_memory(&BASE64_STANDARD.decode(text).unwrap()).unwrap().into_rgba8();
    all(html, r#""data:image/\w+;base64,([^"]*)""#).into_iter().map(decode).collect()
}

#[test]
fn a_page_needs_something_to_show() {
    for report in [Report::default(), of_run(Run::default())] {
        assert!(refusal(&report).contains("nothing to report"));
    }
    assert!(refusal(&of_answers(Vec::new())).contains("p.json against a.json"));
}
