use image::{Rgb, RgbImage};
use sal_metrics::Benchmark;
use sal_report::{MAX_EXAMPLES, Report, Results, Scene};

use crate::*;

/// `right` right answers and then `wrong` wrong ones, with ids that count from 0.
fn mixed(right: usize, wrong: usize, examples: usize) -> Report {
    let question = |index| answered(&format!("{index}"), if index < right { "yes" } else { "no" }, &["yes"]);
    Report { examples, ..of_answers((0..right + wrong).map(question).collect()) }
}

/// Each marked word among `words`, as "mark word".
fn marked(words: &str, prediction: &str, answer: &str) -> Vec<String> {
    let scene = Scene { words: words.split(' ').map(|text| word(text, None)).collect(), ..Scene::default() };
    let html = page_with(&of_answers(vec![answered("q", prediction, &[answer])]), &scene);
    let listed = all(&html, r#"<bdi class="word ([^<]*)"#).into_iter().map(|word| word.replace("\">", " "));
    listed.filter(|word| !word.starts_with("other")).collect()
}

#[test]
fn textvqa_by_length_counts_each_of_the_ten_answers() {
    let html = page(&of_answers(vec![
        answered("all", "stop", &["stop"; 10]),
        answered("two", "red", &[&["red"; 2][..], &["dark red"; 8]].concat()),
        answered("one", "w x y z", &[&["w x y z"][..], &["k l m n o"; 9]].concat()),
        answered("none", "?", &["dark red"; 10]),
    ]));
    // The questions score 100, 60, 30 and 0. One word: (10 * 100 + 2 * 60) / 12. Two: 8 * 60 / 18.
    let want = [
        "1 word 12 30.0% 1.0000 93.33",
        "2 words 18 45.0% 0.4444 26.67",
        "3 words 0 0.0% – –",
        "3 or fewer 30 75.0% 0.6667 53.33",
        "More than 3 10 25.0% 1.0000 30.00",
    ];
    assert_eq!(rows(&html), want);
    assert_eq!(tiles(&html)[0], "Accuracy 47.50 by TextVQA&#x27;s rule");
    assert_eq!(ids(section(&html, "right")), ["all", "two"]);
    assert_eq!(ids(section(&html, "wrong")), ["one", "none"]);
    assert!(words_of(&html).contains("Predicted red Answer dark red ×8 red ×2 two Accuracy 60.00"));
}

#[test]
fn a_question_weighs_the_same_with_one_answer_or_two() {
    let answered = vec![answered("a", "Stop.", &["stop"]), answered("b", "?", &["go", "walk"])];
    let html = page(&of_answers(answered.clone()));
    assert_eq!(tiles(&html)[0], "Accuracy 50.00 by ST-VQA&#x27;s rule");
    assert_eq!(rows(&html)[0], "1 word 3 100.0% 0.4000 50.00");

    let forced = of_results(Results::Answers { answered, benchmark: Some(Benchmark::TextVqa) });
    assert!(refusal(&forced).starts_with("a.json: question a has one answer"));
}

#[test]
fn examples_are_spread_over_the_file_and_shared_between_right_and_wrong() {
    assert_eq!(ids(&page(&mixed(101, 11, 6))), ["0", "50", "100", "101", "106", "111"]);
    assert_eq!(ids(&page(&mixed(1, 5, 4))), ["0", "1", "3", "5"]);
    assert_eq!(ids(&page(&mixed(5, 1, 4))), ["0", "2", "4", "5"]);
    assert_eq!(ids(&page(&mixed(2, 0, 9))), ["0", "1"]);
    assert!(!page(&mixed(2, 2, 0)).contains("<article"));
    assert!(refusal(&mixed(2, 2, MAX_EXAMPLES + 1)).contains("limit of 1000"));
}

#[test]
fn the_words_that_spell_each_answer_are_marked() {
    assert_eq!(marked("STOP go slow", "stop", "Slow"), ["predicted STOP", "answer slow"]);
    assert_eq!(marked("of BANK OF The West the", "", "bank of the west").len(), 4);
    assert_eq!(marked("Coca-Cola cola", "coca cola", "coca-cola"), ["both Coca-Cola"]);
    assert_eq!(marked("york x new", "new york", "2"), ["predicted york", "predicted new"]);
    assert_eq!(marked("15 1.5 two", "1.5", "2"), ["predicted 1.5", "answer two"]);
    assert!(marked("stopped  top", "", "stop").is_empty());

    let scene = Scene { words: [word("18TH", None), word("Main", None)].into(), ..Scene::default() };
    let html = page_with(&of_answers(vec![answered("q", "main", &["18th", "main"])]), &scene);
    assert!(html.contains(r#"other">18TH"#) && html.contains(r#"both">Main"#));
}

#[test]
fn boxes_lie_on_the_thumbnail_or_on_a_canvas() {
    let report = of_answers(vec![answered("q", "stop", &["stop"])]);
    let mut scene = Scene { words: [word("STOP", Some([0.25, 0.5, 0.75, 1.0]))].into(), ..Scene::default() };
    let html = page_with(&report, &scene);
    assert!(html.contains(r#"<rect x="100.0" y="150.0" width="200.0" height="150.0"/><text"#), "{html}");
    assert!(pictures(&html).is_empty());

    scene.image = Some(RgbImage::from_fn(1600, 400, |x, _| Rgb(if x < 800 { [250, 0, 0] } else { [0; 3] })));
    let html = page_with(&report, &scene);
    assert!(html.contains(r#"<rect x="160.0" y="80.0" width="320.0" height="80.0"/></g>"#), "{html}");
    let picture = &pictures(&html)[0];
    assert_eq!(picture.dimensions(), (640, 160));
    assert!(picture[(300, 80)][0] > 240 && picture[(340, 80)][0] < 10);

    for (width, height) in [(0, 0), (1, 1), (5000, 1)] {
        scene.image = Some(RgbImage::new(width, height));
        assert_eq!(pictures(&page_with(&report, &scene)).len(), usize::from(width > 0));
    }
}

#[test]
fn a_crowded_image_keeps_its_marked_words() {
    let words = (0..5000).map(|n| word(&format!("w{n}"), (n % 2 == 0).then_some([0.1, 0.1, 0.2, 0.2])));
    let scene = Scene { words: words.collect(), ..Scene::default() };
    let html = page_with(&of_answers(vec![answered("q", "w4998", &["w4999"])]), &scene);
    assert!(html.contains(r#""predicted"><title>w4998"#) && html.contains(r#"answer">w4999"#));
    assert!(html.contains("4,660 more OCR words") && html.len() < 80_000, "{} bytes", html.len());
}

#[test]
fn errors_name_the_example() {
    let error = mixed(1, 0, 1).render(|_| Err("the file is cut off".into())).unwrap_err();
    assert_eq!(error.to_string(), "cannot show example 0");
    assert_eq!(std::error::Error::source(&error).unwrap().to_string(), "the file is cut off");

    let long = of_answers(vec![answered("q7", "", &[&"x".repeat(5000)])]);
    assert_eq!(refusal(&long), "cannot score question q7 of p.json against a.json");
}
