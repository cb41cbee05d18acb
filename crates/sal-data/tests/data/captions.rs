use sal_data::{Caption, Captioned, Result, join_captions, join_submissions, read_captions, write_captions};
use serde_json::{Value, json};

use crate::{Scratch, assert_error};

fn rows(label: &str, ids: impl IntoIterator<Item = u64>) -> Value {
    ids.into_iter().map(|id| json!({"image_id": id, "caption": format!("{label}{id}")})).collect()
}

fn join(predictions: Value, annotations: Value) -> Result<Vec<Captioned>> {
    let scratch = Scratch::new();
    let annotations = json!({"annotations": annotations}).to_string();
    join_captions(scratch.write("p.json", predictions.to_string()), scratch.write("a.json", annotations))
}

#[test]
fn captions_are_written_in_the_submission_format() {
    let scratch = Scratch::new();
    let written = [
        Caption { image_id: 7.into(), caption: "Péclet\nnumber".into() },
        Caption { image_id: "007".into(), caption: String::new() },
    ];
    write_captions(scratch.path("p.json"), &written).unwrap();
    let want = r#"[{"image_id":7,"caption":"Péclet\nnumber"},{"image_id":"007","caption":""}]"#;
    assert_eq!(std::fs::read_to_string(scratch.path("p.json")).unwrap().trim_end(), want);
    assert_eq!(read_captions(scratch.path("p.json")).unwrap(), written);
}

#[test]
fn the_join_follows_the_annotations() {
    let predictions = json!([{"image_id": "2", "caption": ""}, {"image_id": 1.0, "caption": "p1"}]);
    let joined = join(predictions, rows("a", [1, 2])).unwrap();
    assert_eq!(joined.iter().map(Captioned::as_pair).collect::<Vec<_>>(), [("p1", "a1"), ("", "a2")]);
}

#[test]
fn a_join_that_fails_names_the_images() {
    assert_error(
        join(rows("p", [1, 9]), rows("a", 1..=3)),
        &["p.json", "a.json", "missing predictions for 2 images (2, 3); extra predictions for image 9"],
    );
    assert_error(join(rows("p", [1, 1]), rows("a", [1])), &["p.json", "more than one entry for image 1"]);
    assert_error(join(rows("p", [1]), rows("a", [1, 1])), &["a.json", "more than one entry for image 1"]);
    assert_error(join(rows("p", []), rows("a", [1])), &["p.json", "no captions"]);
    assert_error(join(json!([{"image_id": 1, "caption": null}]), rows("a", [1])), &["p.json", "[0].caption"]);
    let test_set = json!([{"image_id": 1}, {"image_id": 2, "caption": " "}]);
    assert_error(join(rows("p", [1, 2]), test_set), &["a.json", "no caption for 2 images (1, 2)"]);
}

#[test]
fn submissions_are_gathered_by_id() {
    let scratch = Scratch::new();
    let file = |name: &str, ids: &[u64]| scratch.write(name, rows(name, ids.iter().copied()).to_string());
    let gathered = join_submissions([file("x", &[2, 1]), file("y", &[1, 2]), file("z", &[2, 1])]).unwrap();
    let seen: Vec<_> =
        gathered.iter().map(|row| format!("{}: {}", row.image_id, row.captions.join(" "))).collect();
    assert_eq!(seen, ["2: x2 y2 z2", "1: x1 y1 z1"]);
    assert_error(
        join_submissions([file("first", &[1, 2]), file("short", &[1])]),
        &["short does not match", "first", "missing predictions for image 2"],
    );
}
