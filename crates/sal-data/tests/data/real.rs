//! The real sets, against what Python reads in them.

use std::path::PathBuf;
use std::process::Command;

use sal_data::{
    Figure, Images, Sources, join_predictions, read_figures, read_ocr, read_questions, read_records,
    require_answers, require_captions,
};
use serde_json::json;

use crate::{Scratch, assert_error};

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

#[test]
#[ignore = "needs real data, and python3 with numpy"]
fn real_feature_files_have_the_values_that_numpy_reads() {
    #[derive(serde::Deserialize)]
    struct Want {
        plain: Vec<f32>,
        features: Vec<f32>,
        boxes: Vec<[f32; 4]>,
        classes: Vec<usize>,
    }
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/oracle/formats.py");
    let output = Command::new("python3").args([script, "read"]).arg(real("formats")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let want: Want = serde_json::from_slice(&output.stdout).unwrap();

    let scratch = Scratch::new();
    let labels =
        scratch.write("labels.txt", (1..=1600).map(|class| format!("{class}\n")).collect::<String>());
    let record = |store: &str, image: &str, object_labels| {
        let row = json!([{"question_id": 1, "question": "?", "image_id": image, "ocr_tokens": []}]);
        let sources = Sources { objects: vec![real(store)], object_labels, ..Sources::default() };
        Images::open(&sources)?.records(scratch.write("q.json", row.to_string())).map(|mut all| all.remove(0))
    };
    let plain = record("formats/features_plain.npy", "features_plain", None).unwrap();
    let matrix = plain.visual.objects.unwrap().read().unwrap();
    assert_eq!((matrix.rows, matrix.width, plain.objects.len()), (34, 2048, 34));
    assert!(matrix.values == want.plain);

    // This record has 99 `objects` for its 100 boxes.
    let dict = record("formats/features_pickled_dict.npy", "features_pickled_dict", Some(labels)).unwrap();
    assert!(dict.visual.objects.unwrap().read().unwrap().values == want.features);
    assert_eq!(dict.objects.iter().filter_map(|object| object.bbox).collect::<Vec<_>>(), want.boxes);
    let classes = dict.objects.iter().map(|object| object.text.replace("background", "0").parse().unwrap());
    assert_eq!(classes.collect::<Vec<usize>>(), want.classes);

    // The store's records hold SA-M4C's spatial relations, and no features.
    for image in ["0004c9478eeda995", "001e68b987a389d5"] {
        let result = record("formats/features_sam4c.lmdb", image, None);
        assert_error(result, &[image, "no `features`", "spatial_adj_matrix_shared"]);
    }
}
