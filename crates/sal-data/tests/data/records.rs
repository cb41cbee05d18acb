use std::sync::Arc;

use proptest::prelude::*;
use sal_data::{
    Id, Record, Result, Word, read_ocr, read_questions, read_records, require_answers, write_records,
};
use serde_json::{Value, json};

use crate::{Scratch, assert_error, seeded};

fn question(id: impl Into<Value>, image: &str) -> Value {
    json!({"question_id": id.into(), "image_id": image, "question": "What?", "answers": ["Stop"]})
}

fn info(word: &str, [x, y, width, height]: [f64; 4]) -> Value {
    json!({"word": word, "bounding_box":
        {"top_left_x": x, "top_left_y": y, "width": width, "height": height, "rotation": 0}})
}

fn file(rows: Value) -> String {
    json!({"dataset_name": "textvqa", "data": rows, "dataset_version": 0.5}).to_string()
}

fn word(text: &str, bbox: Option<[f32; 4]>) -> Word {
    Word { text: text.into(), bbox }
}

/// Reads an OCR file whose one image is `sign`.
fn words_of(mut image: Value) -> Result<Vec<Word>> {
    image["image_id"] = "sign".into();
    let scratch = Scratch::new();
    let ocr = read_ocr([scratch.write("ocr.json", file(json!([image])))])?;
    Ok(ocr.words(&"sign".into())?.unwrap().to_vec())
}

#[test]
fn ids_compare_by_value_and_keep_their_form() {
    let text = r#"[7,"7",7.0,-7,"-7","007","7.0","929914233691e992",18446744073709551615]"#;
    let ids: Vec<Id> = serde_json::from_str(text).unwrap();
    assert_eq!(serde_json::to_string(&ids).unwrap(), text);
    let first_equal: Vec<_> =
        ids.iter().map(|id| ids.iter().position(|other| other == id).unwrap()).collect();
    assert_eq!(first_equal, [0, 0, 0, 3, 3, 5, 6, 7, 8]);
    assert_eq!(ids.iter().collect::<std::collections::HashSet<_>>().len(), 6);
}

#[test]
fn ids_that_name_nothing_exactly_are_refused() {
    for text in ["7.5", "1e20", "9007199254740993.0", "929914233691e992", "null", "true", "\" \"", "[7]"] {
        assert!(serde_json::from_str::<Id>(text).is_err(), "{text}");
    }
}

#[test]
fn textvqa_and_stvqa_questions_are_read_in_order() {
    let rows = json!([
        {"question_id": 9, "image_id": "929914233691e992", "question": "A \"B\"?", "answers": ["x", "", 30]},
        {"question_id": "2", "file_path": "icdar/img_1.jpg", "question": "b"},
        {"question_id": 3, "image_id": 5, "file_path": "5.jpg", "question": "c", "answers": ["", " "]},
        {"question_id": 4, "image_id": "5", "question": "d", "answers": null},
    ]);
    let scratch = Scratch::new();
    let questions = read_questions(scratch.write("q.json", file(rows.clone()))).unwrap();
    let seen: Vec<_> = questions.iter().map(|q| (q.id.as_str(), q.image.as_str(), q.answers.len())).collect();
    assert_eq!(
        seen,
        [("9", "929914233691e992", 3), ("2", "icdar/img_1.jpg", 0), ("3", "5", 0), ("4", "5", 0)]
    );
    assert_eq!(questions[0].text, "A \"B\"?");
    assert_eq!(questions[0].answers, ["x", "", "30"]);

    let bare_from_windows = format!("\u{feff}{rows:#}\n\n").replace('\n', "\r\n");
    assert_eq!(read_questions(scratch.write("q.json", bare_from_windows)).unwrap(), questions);
}

#[test]
fn bad_questions_are_named() {
    let scratch = Scratch::new();
    let read = |rows| read_questions(scratch.write("q.json", file(rows)));
    let with = |key: &str, value: Value| {
        let mut second = question(2, "a");
        second[key] = value;
        read(json!([question(1, "a"), second]))
    };
    assert_error(read(json!([])), &["q.json", "no questions"]);
    assert_error(with("question_id", json!("1")), &["q.json", "more than one entry for question 1"]);
    assert_error(with("answers", json!("stop")), &["q.json", "data[1].answers", "expected a sequence"]);
    assert_error(with("answers", json!([1.5])), &["data[1].answers[0]", "expected a string"]);
    assert_error(with("image_id", json!(null)), &["data[1]", "`image_id` or `file_path`"]);
    assert_error(read(json!([{"question_id": 1, "image_id": 1}])), &["data[0]", "missing field `question`"]);
    assert_error(read_questions(scratch.write("q.json", r#"{"questions": []}"#)), &["missing field `data`"]);
}

#[test]
fn every_cut_of_a_file_is_reported_as_one() {
    let (scratch, text) = (Scratch::new(), json!({"data": [question(1, "a")]}).to_string());
    for end in 1..text.len() {
        assert_error(read_questions(scratch.write("q.json", &text[..end])), &["q.json", "cut off"]);
    }
}

#[test]
fn an_unread_field_may_nest_deeply() {
    let (scratch, depth) = (Scratch::new(), 100_000);
    let text =
        format!(r#"{{"x": {}{}, "data": [{}]}}"#, "[".repeat(depth), "]".repeat(depth), question(1, "a"));
    assert_eq!(read_questions(scratch.write("q.json", text)).unwrap().len(), 1);
}

#[test]
fn rosetta_is_read_with_and_without_boxes_in_both_spellings() {
    let boxed = [word("STOP", Some([0.25, 0.5, 0.75, 0.625]))];
    let snake = info("STOP", [0.25, 0.5, 0.5, 0.125]);
    let camel = json!({"word": "STOP", "bounding_box":
        {"topLeftX": 0.25, "topLeftY": 0.5, "width": 0.5, "height": 0.125, "yaw": 0}});
    assert_eq!(words_of(json!({"ocr_tokens": ["STOP"], "ocr_info": [snake]})).unwrap(), boxed);
    assert_eq!(words_of(json!({"ocr_info": [camel]})).unwrap(), boxed);
    assert_eq!(
        words_of(json!({"ocr_tokens": ["STOP", 66]})).unwrap(),
        [word("STOP", None), word("66", None)]
    );
    assert_eq!(words_of(json!({"ocr_tokens": [], "ocr_info": []})).unwrap(), []);
}

#[test]
fn boxes_are_ordered_and_clamped() {
    let image =
        json!({"ocr_info": [info("over", [-0.125, 0.75, 0.5, 0.5]), info("back", [0.5, 0.5, -0.25, -0.5])]});
    let want = [word("over", Some([0.0, 0.75, 0.375, 1.0])), word("back", Some([0.25, 0.0, 0.5, 0.5]))];
    assert_eq!(words_of(image).unwrap(), want);
}

#[test]
fn bad_ocr_is_named() {
    let (fine, pixels) = (info("a", [0.1; 4]), info("b", [0.0, 0.0, 40.0, 12.0]));
    let uneven = json!({"ocr_tokens": ["a", "b", "c"], "ocr_info": [fine, fine]});
    assert_error(words_of(uneven), &["ocr.json", "image sign has 3 OCR words but 2 boxes"]);
    assert_error(words_of(json!({"ocr_info": [fine, pixels]})), &["image sign", "pixels", "ocr_info[1]"]);
    assert_error(words_of(json!({"words": ["a"]})), &["image sign has no `ocr_tokens`"]);
    let misspelt = json!({"ocr_info": [{"word": "a", "bbox": [0, 0, 1, 1]}]});
    assert_error(words_of(misspelt), &["data[0].ocr_info[0]", "missing field `bounding_box`"]);
    assert_error(read_ocr([Scratch::new().write("ocr.json", file(json!([])))]), &["ocr.json", "no images"]);
}

#[test]
fn a_box_given_as_a_list_is_not_guessed_at() {
    let corners = json!({"ocr_info": [{"word": "a", "bounding_box": [0.1, 0.1, 0.2, 0.2]}]});
    assert_error(words_of(corners), &["data[0].ocr_info[0].bounding_box", "top_left_x"]);
}

#[test]
fn ocr_files_merge_unless_they_disagree() {
    let scratch = Scratch::new();
    let image = |id: Value, text| json!({"image_id": id, "ocr_tokens": [text]});
    let train = scratch.write("train.json", file(json!([image(json!(1), "a"), image(json!(2), "b")])));
    let val = scratch.write("val.json", file(json!([image(json!("2"), "b"), image(json!(3), "c")])));
    assert_eq!(read_ocr([&train, &val]).unwrap().len(), 3);
    let other = scratch.write("other.json", file(json!([image(json!("2"), "B")])));
    assert_error(read_ocr([&train, &other]), &["other.json", "image 2", "train.json"]);
}

#[test]
fn records_take_words_from_the_ocr_file_and_else_from_inline() {
    let scratch = Scratch::new();
    let inline = |id, image| {
        let mut row = question(id, image);
        row["ocr_tokens"] = json!(["inline"]);
        row
    };
    let questions = scratch.write("q.json", file(json!([inline(1, "a"), inline(2, "b"), inline(3, "a")])));
    let ocr = scratch.write("ocr.json", file(json!([{"image_id": "a", "ocr_tokens": ["file"]}])));
    let texts = |records: &[Record]| records.iter().map(|r| r.words[0].text.clone()).collect::<Vec<_>>();

    let records = read_records(&questions, Some(&read_ocr([ocr]).unwrap())).unwrap();
    assert_eq!(texts(&records), ["file", "inline", "file"]);
    assert!(Arc::ptr_eq(&records[0].words, &records[2].words));
    assert_eq!(texts(&read_records(&questions, None).unwrap()), ["inline"; 3]);

    let mut uneven = inline(7, "a");
    uneven["ocr_info"] = json!([]);
    let result = read_records(scratch.write("q.json", file(json!([uneven]))), None);
    assert_error(result, &["q.json", "question 7 has 1 OCR words but 0 boxes"]);
}

#[test]
fn questions_without_ocr_or_answers_are_named() {
    let scratch = Scratch::new();
    let questions = scratch.write("q.json", file(json!([question(1, "a"), question(2, "b")])));
    let ocr = |name| read_ocr([scratch.write("ocr.json", file(name))]).unwrap();
    let blank = |id| json!({"image_id": id, "ocr_tokens": []});
    assert_error(
        read_records(&questions, Some(&ocr(json!([blank("a")])))),
        &["q.json", "question 2", "image b"],
    );
    assert_error(read_records(&questions, None), &["q.json", "2 questions (1, 2)", "no OCR file"]);

    let mut records = read_records(&questions, Some(&ocr(json!([blank("a"), blank("b")])))).unwrap();
    require_answers(&questions, &records).unwrap();
    records[1].answers.clear();
    assert_error(require_answers(&questions, &records), &["q.json", "no answers for question 2"]);
}

fn any_word() -> impl Strategy<Value = Word> {
    let bbox =
        prop::array::uniform4(0f32..=1.0).prop_map(|[a, b, c, d]| [a.min(c), b.min(d), a.max(c), b.max(d)]);
    (any::<String>(), prop::option::of(bbox)).prop_map(|(text, bbox)| Word { text, bbox })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn records_survive_a_round_trip(
        question in any::<String>(),
        answers in prop::collection::vec("x.{0,5}", 0..3),
        words in prop::collection::vec(any_word(), 0..4),
    ) {
        let (words, objects, visual) = (words.into(), Arc::default(), Default::default());
        let records = [Record { id: 7.into(), image: "a/b.jpg".into(), question, answers, words, objects, visual }];
        let scratch = Scratch::new();
        let (questions, ocr) = (scratch.path("q.json"), scratch.path("ocr.json"));
        write_records(&records, &questions, &ocr).unwrap();
        prop_assert_eq!(read_records(&questions, Some(&read_ocr([ocr]).unwrap())).unwrap(), records);
    }

    #[test]
    fn a_damaged_file_gives_valid_boxes_or_an_error_that_names_it(at in any::<prop::sample::Index>(), byte: u8) {
        let mut row = question(1, "a");
        row["ocr_info"] = json!([info("a", [0.125, 0.25, 0.5, 0.75])]);
        let mut bytes = json!([row]).to_string().into_bytes();
        *at.get_mut(&mut bytes) = byte;
        match read_records(Scratch::new().write("q.json", bytes), None) {
            Ok(records) => {
                let [x1, y1, x2, y2] = records[0].words[0].bbox.unwrap();
                prop_assert!([0.0, x1, x2, 1.0].is_sorted() && [0.0, y1, y2, 1.0].is_sorted());
            }
            Err(error) => prop_assert!(error.to_string().contains("q.json")),
        }
    }
}

#[test]
fn a_long_list_reads_the_same_wherever_it_is_cut() {
    let scratch = Scratch::new();
    // Every row of the second file holds something that looks like the start of a row.
    for decoy in [json!(null), json!([{"answers": 1}, {"answers": 2}])] {
        let row = |id: u64| json!({"answers": ["x"], "image_id": "a", "more": decoy, "question": "?", "question_id": id});
        let text = file((0..20_000).map(row).collect());
        let questions = read_questions(scratch.write("q.json", &text)).unwrap();
        assert!(questions.into_iter().map(|question| question.id).eq((0..20_000).map(Id::from)));
        let broken = text.replace(":19000}", ":19000.5}");
        assert_error(read_questions(scratch.write("q.json", broken)), &["data[19000].question_id"]);
    }
    let nested = format!(r#"{{"info": {{"data": [{}]}}, "data": [{}]}}"#, question(1, "a"), question(2, "a"));
    assert_eq!(read_questions(scratch.write("q.json", nested)).unwrap()[0].id, 2.into());
}

#[test]
fn a_rotated_box_becomes_the_upright_box_around_it() {
    let scratch = Scratch::new();
    let turned = |degrees: f64, size: Option<[u32; 2]>| {
        let mut row = question(1, "a");
        // In an image of 400 x 200, this is 100 x 50 pixels around the point (200, 100).
        row["ocr_info"] = json!([info("a", [0.375, 0.375, 0.25, 0.25])]);
        row["ocr_info"][0]["bounding_box"]["rotation"] = degrees.into();
        [row["image_width"], row["image_height"]] = [0, 1].map(|axis| json!(size.map(|size| size[axis])));
        let records = read_records(scratch.write("q.json", file(json!([row]))), None)?;
        let bbox = records[0].words[0].bbox.unwrap();
        Ok([0, 1, 2, 3].map(|side| (bbox[side] * [400.0, 200.0][side % 2]).round()))
    };
    assert_eq!(turned(90.0, Some([400, 200])).unwrap(), [175.0, 50.0, 225.0, 150.0]);
    // Half the box is 50 cos 30 + 25 sin 30 = 55.8 across, and 50 sin 30 + 25 cos 30 = 46.7 down.
    assert_eq!(turned(-30.0, Some([400, 200])).unwrap(), [144.0, 53.0, 256.0, 147.0]);
    assert_eq!(turned(180.0, None).unwrap(), [150.0, 75.0, 250.0, 125.0]);
    assert_error(turned(30.0, None), &["q.json", "question 1 has rotated boxes", "size is unknown"]);
}

#[test]
fn the_services_quirks_are_read_or_named() {
    let vertices = json!([{"x": 50, "y": -5}, {"x": 100, "y": 25}, {"x": 50, "y": 50}, {"y": 25}]);
    let word_at = |polygon: Value| json!({"description": "a", "boundingPoly": polygon});
    let (diamond, nowhere) = (word_at(json!({"vertices": vertices})), word_at(json!({})));
    let page = |width: u32| json!({"pages": [{"width": width, "height": 100}]});
    let google = json!({"textAnnotations": [diamond, diamond, nowhere], "fullTextAnnotation": page(200)});
    assert_eq!(words_of(google).unwrap(), [word("a", Some([0.0, 0.0, 0.5, 0.5])), word("a", None)]);
    assert_error(
        words_of(json!({"textAnnotations": [diamond, diamond]})),
        &["image sign has boxes in pixels"],
    );
    let tiny = json!({"textAnnotations": [diamond, diamond], "fullTextAnnotation": page(10)});
    assert_error(words_of(tiny), &["far outside its 10 x 100 pixels"]);
    assert_error(words_of(json!({"responses": [{"error": {"message": "quota"}}]})), &["image sign", "quota"]);

    let amazon = |kind: &str, left: f64| {
        let sides = json!({"Left": left, "Top": 0.5, "Width": -0.25, "Height": 0});
        words_of(
            json!({"TextDetections": [{"DetectedText": "a", "Type": kind, "Geometry": {"BoundingBox": sides}}]}),
        )
    };
    assert_eq!(amazon("WORD", 0.5).unwrap(), [word("a", Some([0.25, 0.5, 0.5, 0.5]))]);
    assert_error(amazon("WORD", 50.0), &["image sign", "in pixels"]);
    assert_error(amazon("LINE", 0.5), &["image sign", "none of type WORD"]);
}
