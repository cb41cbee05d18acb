//! The real sets, against what Python's `json` reads in them.

use std::path::PathBuf;

use sal_data::{
    Figure, join_predictions, read_figures, read_ocr, read_questions, read_records, require_answers,
    require_captions,
};

fn real(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SAL_DATA").expect("SAL_DATA names the data folder")).join(name)
}

#[test]
#[ignore = "needs real data"]
fn real_sets_have_their_questions_words_and_boxes() {
    let ocr = read_ocr([real("textvqa/ocr.json"), real("forms/ocr.json")]).unwrap();
    assert_eq!(ocr.len(), 2556 + 1340);
    for (name, want) in [
        ("textvqa/train.json", (3065, 40601, 0)),
        ("textvqa/val.json", (981, 12590, 0)),
        ("forms/train.json", (1051, 50438, 50438)),
        ("forms/val.json", (289, 13872, 13872)),
    ] {
        let records = read_records(real(name), Some(&ocr)).unwrap();
        require_answers(name, &records).unwrap();
        let words = || records.iter().flat_map(|record| record.words.iter());
        assert_eq!(
            (records.len(), words().count(), words().filter_map(|word| word.bbox).count()),
            want,
            "{name}"
        );
    }
    let photos = read_questions(real("photos/questions.json")).unwrap();
    assert_eq!(photos.len(), 97);
    assert!(photos.iter().all(|question| real("photos").join(question.image.as_str()).is_file()));
}

#[test]
#[ignore = "needs real data"]
fn public_predictions_join_their_annotations() {
    for (predictions, annotations, count) in [
        ("scores/textvqa_m4c.json", "textvqa/val.json", 981),
        ("scores/stvqa_blip2.json", "scores/stvqa_annotations.json", 1000),
    ] {
        assert_eq!(join_predictions(real(predictions), real(annotations)).unwrap().len(), count);
    }
}

#[test]
#[ignore = "needs real data"]
fn real_figures_have_their_ocr_mentions_and_paragraphs() {
    for (name, want) in [
        ("scicap/train.json", [800, 682, 1339, 1156]),
        ("scicap/val.json", [200, 4055, 304, 272]),
        ("elife/train.json", [2400, 0, 9910, 5013]),
        ("elife/val.json", [300, 0, 1322, 660]),
        ("scores/scicap_example/annotations.json", [1, 0, 1, 1]),
    ] {
        let figures = read_figures(real(name)).unwrap();
        require_captions(name, &figures).unwrap();
        let total = |count: fn(&Figure) -> usize| figures.iter().map(count).sum();
        let got = [
            figures.len(),
            total(|f| f.ocr.len()),
            total(|f| f.mentions.len()),
            total(|f| f.paragraphs.len()),
        ];
        assert_eq!(got, want, "{name}");
    }
}
