use sal_data::{Answered, Prediction, Result, join_predictions, read_predictions, write_predictions};
use serde_json::{Value, json};

use crate::{Scratch, assert_error, fixture};

fn join(predictions: Value, annotations: Value) -> Result<Vec<Answered>> {
    let scratch = Scratch::new();
    let annotations = json!({"data": annotations}).to_string();
    join_predictions(scratch.write("p.json", predictions.to_string()), scratch.write("q.json", annotations))
}

fn predictions(ids: impl IntoIterator<Item = u64>) -> Value {
    ids.into_iter().map(|id| json!({"question_id": id, "answer": "x"})).collect()
}

fn annotations(ids: impl IntoIterator<Item = u64>) -> Value {
    ids.into_iter().map(|id| json!({"question_id": id, "answers": ["x"]})).collect()
}

#[test]
fn predictions_are_written_in_evalais_format() {
    let scratch = Scratch::new();
    let written = [
        Prediction { question_id: 7.into(), answer: "café \"x\"".into() },
        Prediction { question_id: "007".into(), answer: String::new() },
    ];
    write_predictions(scratch.path("p.json"), &written).unwrap();
    let want = r#"[{"question_id":7,"answer":"café \"x\""},{"question_id":"007","answer":""}]"#;
    assert_eq!(std::fs::read_to_string(scratch.path("p.json")).unwrap().trim_end(), want);
    assert_eq!(read_predictions(scratch.path("p.json")).unwrap(), written);
}

#[test]
fn the_join_follows_the_annotations_and_ignores_ocr() {
    let joined = join(
        json!([{"question_id": "2", "answer": 30, "score": 0.5}, {"question_id": 1.0, "answer": "b"}]),
        json!([
            {"question_id": 1, "answers": ["B", "c"], "ocr_tokens": ["a"], "ocr_info": []},
            {"question_id": 2, "answers": ["30"]},
        ]),
    )
    .unwrap();
    let seen: Vec<_> =
        joined.iter().map(|row| (row.id.as_str(), row.as_pair().0, row.as_pair().1.join("|"))).collect();
    assert_eq!(seen, [("1", "b", "B|c".to_owned()), ("2", "30", "30".to_owned())]);
}

#[test]
fn missing_and_extra_ids_are_counted_and_named() {
    assert_error(
        join(predictions([1, 20]), annotations(1..=9)),
        &[
            "p.json",
            "q.json",
            "missing predictions for 8 questions (2, 3, 4, 5, 6 and 3 more)",
            "extra predictions for question 20",
        ],
    );
    assert_error(
        join(predictions([3, 1, 2]), annotations([1])),
        &["extra predictions for 2 questions (3, 2)"],
    );
}

#[test]
fn repeats_and_gaps_in_either_file_are_named() {
    assert_error(join(predictions([1, 2, 2, 2]), annotations([1, 2])), &["p.json", "entry for question 2"]);
    assert_error(join(predictions([1, 2]), annotations([1, 1, 2])), &["q.json", "entry for question 1"]);
    assert_error(join(predictions([]), annotations([1])), &["p.json", "no predictions"]);
    let test_set = json!([{"question_id": 1}, {"question_id": 2, "answers": ["", ""]}]);
    assert_error(join(predictions([1, 2]), test_set), &["q.json", "no answers for 2 questions (1, 2)"]);
    let null = json!([{"question_id": 1, "answer": null}]);
    assert_error(join(null, annotations([1])), &["p.json", "[0].answer", "expected a string"]);
}

#[test]
fn every_format_of_predictions_joins_every_format_of_questions() {
    for predictions in ["predictions/evalai.json", "predictions/llava.jsonl"] {
        for questions in
            ["questions/textvqa.json", "imdb/numpy_types.npy", "parquet/gzip.parquet", "parquet/shards"]
        {
            let joined = join_predictions(fixture(predictions), fixture(questions)).unwrap();
            let seen: Vec<_> = joined.iter().map(|row| (row.id.as_str(), row.prediction.as_str())).collect();
            assert_eq!(seen, [("1", "stop"), ("2", "no"), ("30000000000", "1.50"), ("4", "66")]);
            assert_eq!(joined[0].answers, ["stop", "Stop"]);
        }
    }
    assert_error(
        read_predictions(fixture("predictions/llava.jsonl")),
        &["llava.jsonl", "with their questions"],
    );
}

#[test]
fn llavas_lines_are_matched_by_image_and_question() {
    let scratch = Scratch::new();
    let asked = |id, text| json!({"question_id": id, "image_id": "a", "question": text, "answers": ["x"]});
    let questions =
        scratch.write("q.json", json!([asked(1, "Why?"), asked(2, "why?"), asked(3, "Qué?")]).to_string());
    let join = |rows: &[(&str, &str, &str)]| {
        let line = |(id, prompt, text): &_| {
            format!("{}\r\n\r\n", json!({"question_id": id, "prompt": prompt, "text": text}))
        };
        let joined = join_predictions(
            scratch.write("p.jsonl", rows.iter().map(line).collect::<String>()),
            &questions,
        )?;
        Ok(joined.into_iter().map(|row| row.prediction).collect::<Vec<_>>())
    };
    let (why, again) = (("a", "Why?\nBe brief.", "first"), ("a", "WHY? ", "second"));
    assert_eq!(join(&[("3", "que\u{301}?", "me"), why, again]).unwrap(), ["first", "second", "me"]);
    assert_error(join(&[why, again]), &["missing predictions for question 3"]);
    assert_error(join(&[why, again, why]), &["p.jsonl", "more than one entry for question 2"]);
    assert_error(join(&[("3", "when?", "now")]), &["p.jsonl", "image 3 has no question \"when?\"", "q.json"]);
    let cut = scratch.write("p.jsonl", "{\"question_id\": 1, \"answer\": \"x\"}\n{\"question_id\": 2, \"ans");
    assert_error(read_predictions(cut), &["p.jsonl", "cut off at record 2"]);
}
