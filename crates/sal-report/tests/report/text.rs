//! Users' text in every place that a page has for it.

use image::RgbImage;
use sal_report::{Report, Results, Scene};

use crate::*;

/// It leaves an attribute, a title, an SVG and a template, and would then tell the parent frame that it ran.
/// It is short enough never to be cut.
pub const MARKUP: &str = r#""'></title></svg><script>top.ran(name)</script><img src=data:, onerror=top.ran(name)>{{7*7}}{%x%}&lt;"#;

/// What a file can be called.
pub const NAME: &str = r#""'><img src=data:, onerror=top.ran(name)>{{7*7}}"#;

/// A page about answers and a page about captions, with `text` in every text and `name` as every file's.
pub fn pages_of(text: &str, name: &str) -> [String; 2] {
    let answered = vec![answered(text, text, &[text]), answered("photo", "no", &[text, "yes"])];
    let captions = vec![captioned(text, text, text)];
    [Results::Answers { answered, benchmark: None }, Results::Captions(captions)].map(|results| {
        let figures = matches!(results, Results::Captions(_));
        let report = Report {
            run: Some(Run { folder: name.into(), ..run_with([3.0, 2.0, 1.0]) }),
            predictions: Some(Predictions { file: name.into(), annotations: name.into(), results }),
            ..Report::default()
        };
        let scene = |id: &sal_data::Id| Scene {
            question: text.into(),
            words: [word(text, Some([0.1, 0.1, 0.9, 0.2])), word(text, None)].into(),
            image: (figures || id.as_str() == "photo").then(|| RgbImage::new(8, 6)),
        };
        report.render(|id| Ok(scene(id))).unwrap()
    })
}

#[test]
fn markup_in_text_adds_no_tag_or_attribute() {
    let count = |html: &str| ['<', '>', '"', '\''].map(|special| html.matches(special).count());
    for (marked_up, plain) in pages_of(MARKUP, NAME).iter().zip(pages_of("three plain words", "plain")) {
        assert_eq!(count(marked_up), count(&plain));
        assert_eq!(marked_up.matches("{{7*7}}").count(), plain.matches("plain").count());
    }
}

#[test]
fn absolute_paths_are_cut_to_their_last_part() {
    for id in ["/home/secret/7.jpg", r"C:\Users\secret\7.jpg", r"\\secret\7.jpg", "~/secret/7.jpg"] {
        let mut report = of_answers(vec![answered(id, "a", &["a"]), answered("coco/8.jpg", "a", &["a"])]);
        report.run = Some(Run { folder: "/home/secret/model/".into(), ..run_with([1.0]) });
        report.predictions.as_mut().unwrap().file = "/home/secret/p.json".into();
        let html = page(&report);
        assert_eq!(ids(&html), ["7.jpg", "coco&#x2f;8.jpg"]);
        assert!(!html.contains("secret") && words_of(&html).contains("Run model Predictions p.json"));
    }
}

#[test]
fn long_text_is_cut_and_controls_show() {
    let [answers, captions] = pages_of(&format!("\0{}", "é".repeat(4000)), "run");
    let cut = |html: &str, chars: usize| html.contains(&format!(">\u{fffd}{}…<", "é".repeat(chars - 1)));
    assert!(cut(&answers, 300) && cut(&answers, 120) && cut(&captions, 2000));
    assert!(answers.len() < 40_000 && !answers.contains('\0'));
}
