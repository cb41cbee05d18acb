//! The same four questions, as the real writers save them in each format, give the same records.

use sal_data::{Features, Images, Record, Result, Sources, Word, read_json, read_questions};
use serde::Deserialize;

use crate::{Scratch, assert_error, fixture};

type Boxed = Vec<(String, [f32; 4])>;

#[derive(Deserialize)]
struct Want {
    question_id: u64,
    question: String,
    answers: Vec<String>,
    words: Boxed,
    objects: Boxed,
    ocr_features: Vec<f32>,
    object_features: Vec<f32>,
}

/// Pairs the records with what they should be, once their questions and answers are seen to be right.
fn load(questions: &str, sources: &Sources) -> Result<Vec<(Record, Want)>> {
    let records = Images::open(sources)?.records(fixture(questions))?;
    let wanted: Vec<Want> = read_json(fixture("expected.json"))?;
    assert_eq!(records.len(), wanted.len(), "{questions}");
    for (record, want) in records.iter().zip(&wanted) {
        let got = (&record.id, &record.question, &record.answers);
        assert_eq!(got, (&want.question_id.into(), &want.question, &want.answers), "{questions}");
    }
    Ok(records.into_iter().zip(wanted).collect())
}

#[track_caller]
fn assert_words(got: &[Word], want: &Boxed, case: &str) {
    let close = |a: [f32; 4], b: &[f32; 4]| a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-6);
    let same = |(got, (text, bbox)): (&Word, &(String, _))| {
        got.text == *text && got.bbox.is_some_and(|b| close(b, bbox))
    };
    assert!(got.len() == want.len() && got.iter().zip(want).all(same), "{case}: {got:?} is not {want:?}");
}

#[track_caller]
fn assert_features(got: &Option<Features>, rows: usize, want: &[f32], case: &str) {
    let features = got.as_ref().expect(case);
    let matrix = features.read().unwrap();
    assert_eq!((features.extractor(), features.shape()), ("external", (matrix.rows, matrix.width)), "{case}");
    assert_eq!((matrix.rows, &*matrix.values), (rows, want), "{case}");
}

fn ocr(name: &str) -> Sources {
    Sources { ocr: vec![fixture(name)], ..Sources::default() }
}

const INLINE: [&str; 8] = [
    "questions/textvqa_inline.json",
    "imdb/protocol2.npy",
    "imdb/protocol3.npy",
    "imdb/protocol4.npy",
    "imdb/protocol5.npy",
    "imdb/numpy_types.npy",
    "imdb/numpy1.npy",
    "imdb/python2.npy",
];
const PARQUET: [&str; 5] = [
    "parquet/none.parquet",
    "parquet/snappy.parquet",
    "parquet/gzip.parquet",
    "parquet/groups.parquet",
    "parquet/shards",
];
const OCR: [&str; 7] = [
    "ocr/rosetta.json",
    "ocr/amazon.json",
    "ocr/amazon_by_path.json",
    "ocr/amazon",
    "ocr/google.json",
    "ocr/google",
    "ocr/tap",
];

#[test]
fn every_format_of_questions_joins_every_format_of_ocr() {
    let others = ["questions/textvqa.json", "questions/textvqa.jsonl", "questions/stvqa.json"];
    for questions in INLINE.iter().chain(&PARQUET).chain(&others) {
        for name in OCR {
            // ST-VQA gives no sizes, so they come from the images, one of which is stored on its side.
            let images = questions.contains("stvqa").then(|| fixture("images"));
            for (record, want) in load(questions, &Sources { images, ..ocr(name) }).unwrap() {
                assert_words(&record.words, &want.words, &format!("{questions} with {name}"));
            }
        }
    }
}

#[test]
fn inline_words_need_no_other_file() {
    for questions in INLINE {
        for (record, want) in load(questions, &Sources::default()).unwrap() {
            assert_words(&record.words, &want.words, questions);
            assert!(record.objects.is_empty());
        }
    }
    for questions in PARQUET {
        for (record, want) in load(questions, &Sources::default()).unwrap() {
            let want: Vec<_> = want.words.into_iter().map(|(text, _)| Word { text, bbox: None }).collect();
            assert_eq!(*record.words, want, "{questions}");
        }
    }
}

#[test]
fn the_hubs_test_set_has_no_answers() {
    let questions = read_questions(fixture("test_set.parquet")).unwrap();
    assert_eq!(questions.iter().map(|question| question.answers.len()).collect::<Vec<_>>(), [0; 4]);
}

#[test]
fn zstd_is_read_or_named() {
    let result = load("parquet/zstd.parquet", &Sources::default()).map(|records| records.len());
    if cfg!(feature = "zstd") {
        assert_eq!(result.unwrap(), 4);
    } else {
        assert_error(result, &["zstd.parquet", "zstd"]);
    }
}

#[test]
fn a_folder_of_shards_is_one_whole_split() {
    let (scratch, shard) = (Scratch::new(), std::fs::read(fixture("parquet/none.parquet")).unwrap());
    scratch.write("val-00000-of-00002.parquet", &shard);
    assert_error(read_questions(scratch.dir()), &["1 of 2 shards"]);
    scratch.write("train-00000-of-00002.parquet", &shard);
    assert_error(read_questions(scratch.dir()), &["train-00000", "val-00000", "not shards of one split"]);

    // Both shards are read, which their shared ids show.
    let hashed = Scratch::new();
    hashed.write("val-00000-of-00002-4f1c9ab0.parquet", &shard);
    hashed.write("val-00001-of-00002-b7e0d31f.parquet", &shard);
    assert_error(read_questions(hashed.dir()), &["more than one entry"]);
}

#[test]
fn a_size_beside_googles_responses_places_the_boxes() {
    let scratch = Scratch::new();
    let poly = r#""boundingPoly": {"vertices": [{}, {"x": 50}, {"x": 50, "y": 10}, {"y": 10}]}"#;
    let words = format!(
        r#"[{{"description": "stop\n", "locale": "en", {poly}}}, {{"description": "stop", {poly}}}]"#
    );
    let ocr = format!(
        r#"[{{"image_id": 7, "image_width": 100, "image_height": 40, "responses": [{{"textAnnotations": {words}}}]}}]"#
    );
    let images = Images::open(&Sources { ocr: vec![scratch.write("ocr.json", ocr)], ..Sources::default() });
    let questions = scratch.write("q.json", r#"[{"question_id": 1, "image_id": 7, "question": "?"}]"#);
    assert_eq!(images.unwrap().records(questions).unwrap()[0].words[0].bbox, Some([0.0, 0.0, 0.5, 0.25]));
}

#[test]
fn pixels_with_no_size_are_an_error() {
    for name in ["ocr/google.json", "ocr/google", "ocr/tap"] {
        let result = load("questions/stvqa.json", &ocr(name)).map(drop);
        assert_error(result, &["929914233691e992", "boxes in pixels", "size is unknown"]);
    }
}

#[test]
fn every_layout_of_objects_is_read() {
    for store in [
        "pairs",
        "dicts",
        "pythia",
        "python2",
        "numpy1",
        "folder.lmdb",
        "folder.lmdb/data.mdb",
        "file_v1.lmdb",
    ] {
        for questions in ["questions/stvqa.json", "imdb/protocol4.npy"] {
            let (objects, object_labels) =
                (vec![fixture("objects").join(store); 2], Some(fixture("labels.txt")));
            let sources = Sources { objects, object_labels, ..ocr("ocr/rosetta.json") };
            for (record, want) in load(questions, &sources).unwrap() {
                assert_words(&record.objects, &want.objects, store);
                assert_features(&record.visual.objects, want.objects.len(), &want.object_features, store);
            }
        }
    }
}

#[test]
fn a_bare_store_takes_its_boxes_from_the_imdb() {
    let (ocr_features, objects) = (vec![fixture("bare_words.lmdb")], vec![fixture("bare_objects.lmdb")]);
    let sources = Sources { ocr_features, objects, ..Sources::default() };
    for (record, want) in load("imdb/protocol3.npy", &sources).unwrap() {
        let unnamed = want.objects.iter().map(|&(_, bbox)| ("object".to_owned(), bbox)).collect();
        assert_words(&record.objects, &unnamed, "objects");
        assert_features(&record.visual.ocr, want.words.len(), &want.ocr_features, "words");
        assert_features(&record.visual.objects, want.objects.len(), &want.object_features, "objects");
    }
    let labelled = Sources { object_labels: Some(fixture("labels.txt")), ..sources };
    assert_error(load("imdb/protocol3.npy", &labelled).map(drop), &["bare_objects.lmdb", "no `objects`"]);
}

#[test]
fn features_bring_their_own_words_and_fit_no_others() {
    let sources = Sources { ocr_features: vec![fixture("ocr/tap")], ..Sources::default() };
    for questions in ["questions/textvqa.json", "parquet/none.parquet", "imdb/protocol5.npy"] {
        for (record, want) in load(questions, &sources).unwrap() {
            assert_words(&record.words, &want.words, questions);
            assert_features(&record.visual.ocr, want.words.len(), &want.ocr_features, questions);
        }
    }
    let scratch = Scratch::new();
    let other = std::fs::read_to_string(fixture("ocr/rosetta.json")).unwrap().replace("STOP", "SHOP");
    let shop = Sources { ocr: vec![scratch.write("ocr.json", other)], ..sources };
    assert_error(load("questions/textvqa.json", &shop).map(drop), &["929914233691e992", "for other words"]);
    let swapped = Sources { ocr_features: vec![fixture("bare_objects.lmdb")], ..Sources::default() };
    assert_error(
        load("imdb/protocol3.npy", &swapped).map(drop),
        &["bare_objects.lmdb", "3 OCR words but 2 rows"],
    );
}

#[test]
fn classes_are_numbered_as_the_scores_show() {
    let scratch = Scratch::new();
    let first = |store: &str, labels: &str| {
        let (objects, object_labels) = (vec![store.into()], Some(scratch.write("labels", labels)));
        let records = load("imdb/protocol3.npy", &Sources { objects, object_labels, ..Sources::default() })?;
        Ok(records[0].0.objects.iter().map(|object| object.text.clone()).collect::<Vec<_>>())
    };
    // The first image has the classes 2 and 1, and scores for four classes.
    let scored = fixture("objects/dicts").display().to_string();
    for labels in [
        "\u{feff}a\r\nb \r\nc\r\n\r\n",
        "__background__\na\nb\nc",
        r#"["a", "b", "c"]"#,
        r#"{"1": "a", "2": "b", "3": "c"}"#,
        r#"{"categories": [{"id": 2, "name": "c"}, {"id": 0, "name": "a"}, {"id": 1, "name": "b"}]}"#,
    ] {
        assert_eq!(first(&scored, labels).unwrap(), ["b", "a"], "{labels}");
    }
    assert_eq!(first(&scored, "background\nx\na\nb\nc").unwrap(), ["b", "a"]);
    assert_error(first(&scored, "a\nb"), &["929914233691e992.npy", "scores for 4 classes", "names 2"]);
    assert_error(first(&scored, "a\n\nb\nc"), &["labels", "line 2 is blank"]);
    assert_error(first(&scored, r#"{"1": "a"}"#), &["class 2", "does not name"]);

    for image in ["929914233691e992", "blank", "007"] {
        let mut record = std::fs::read(fixture(&format!("objects/dicts/{image}.npy"))).unwrap();
        let key = record.windows(8).position(|key| key == b"cls_prob").unwrap();
        record[key] = b'x';
        scratch.write(&format!("unscored/{image}.npy"), record);
    }
    let unscored = scratch.path("unscored").display().to_string();
    assert_eq!(first(&unscored, "a\nb\nc\nd").unwrap(), ["c", "b"]);
    assert_error(first(&unscored, &"a\n".repeat(1600)), &["whether class 0 is the background"]);
}
