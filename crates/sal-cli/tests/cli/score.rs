use serde_json::{Value, json};

use crate::Desk;

fn desk(answers: [Value; 2]) -> Desk {
    let desk = Desk::new();
    let row =
        |(answers, id)| json!({"question_id": id, "image_id": "a", "question": "what?", "answers": answers});
    desk.write(
        "q.json",
        json!({"data": answers.into_iter().zip([71, 72]).map(row).collect::<Vec<_>>()}).to_string(),
    );
    desk
}

fn predict(desk: &Desk, rows: &[(Value, &str)]) {
    let rows: Vec<Value> =
        rows.iter().map(|(id, answer)| json!({"question_id": id, "answer": answer})).collect();
    desk.write("p.json", json!(rows).to_string());
}

const FILES: &str = "--predictions p.json --annotations q.json";

#[test]
fn each_benchmark_has_its_rule() {
    let desk = desk([json!([&["two"; 2][..], &["pair"; 8]].concat()), json!(["stop"; 10].to_vec())]);
    predict(&desk, &[(json!("72"), "stoP!x"), (json!(71), "2")]);
    let score = |benchmark| {
        serde_json::from_str::<Value>(&desk.succeeds(&format!("score {benchmark} {FILES} --json"))).unwrap()
    };
    // Two votes of ten score 0.6. "stop!x" is two edits from "stop", over six characters.
    for (benchmark, accuracy) in [("textvqa", 30.0), ("stvqa", 50.0)] {
        let scores = score(benchmark);
        assert_eq!(scores["count"], 2);
        assert!((scores["accuracy"].as_f64().unwrap() - accuracy).abs() < 1e-9, "{scores}");
        assert!((scores["anls"].as_f64().unwrap() - 1.0 / 3.0).abs() < 1e-9, "{scores}");
    }
}

#[test]
fn ids_that_do_not_match_are_named() {
    let (desk, command) = (desk([json!(["a"]), json!(["b"])]), format!("score stvqa {FILES}"));
    for (ids, names) in [
        (&[71][..], ["missing", "72"]),
        (&[71, 72, 99], ["extra", "99"]),
        (&[71, 72, 71], ["more than one", "71"]),
    ] {
        predict(&desk, &ids.iter().map(|id| (json!(id), "a")).collect::<Vec<_>>());
        desk.fails(&command, &["p.json", names[0], names[1]]);
    }
}

#[test]
fn annotations_that_cannot_score_are_named() {
    for (second, benchmark, names) in
        [(json!([]), "stvqa", ["no answers", "72"]), (json!(["b"]), "textvqa", ["one answer", "72"])]
    {
        let desk = desk([json!(["a", "a"]), second]);
        predict(&desk, &[(json!(71), "a"), (json!(72), "b")]);
        desk.fails(&format!("score {benchmark} {FILES}"), &["q.json", names[0], names[1]]);
    }
}

#[track_caller]
fn assert_scores(printed: &str, want: &[(&str, f64)]) {
    let scores: Value = serde_json::from_str(printed).unwrap();
    for (key, want) in want {
        assert!((scores[key].as_f64().unwrap() - want).abs() < 1e-6, "{key}: {scores}");
    }
}

const SCICAP: &str = "score scicap --predictions p.json --annotations a.json";

fn captions(rows: &[(u64, &str)]) -> Value {
    rows.iter().map(|(id, caption)| json!({"image_id": id, "caption": caption})).collect()
}

fn caption_desk(predictions: &[(u64, &str)], references: &[(u64, &str)]) -> Desk {
    let desk = Desk::new();
    desk.write("p.json", captions(predictions).to_string());
    desk.write("a.json", json!({"annotations": captions(references)}).to_string());
    desk
}

#[test]
fn scicap_gives_raw_and_normalised_scores_with_the_length() {
    let desk =
        caption_desk(&[(72, "x y z w v u"), (71, "A b c d")], &[(71, "a b c d"), (72, "Figure 2: loss")]);
    // One caption is perfect and one is useless. The curve at five tokens is from SciPy.
    let want = [
        ("count", 2.0),
        ("rouge1", 0.5),
        ("rouge2", 0.5),
        ("rougeL", 0.5),
        ("rouge1_normalized", 0.5 / 0.0835545269),
        ("rouge2_normalized", 0.5 / 0.01986313),
        ("rougeL_normalized", 0.5 / 0.076574124),
        ("bleu4", 0.5),
        ("mean_length", 5.0),
    ];
    assert_scores(&desk.succeeds(&format!("{SCICAP} --json")), &want);
    let text = desk.succeeds(SCICAP);
    assert!(
        text.contains("ROUGE-2     0.5000  normalised 25.") && text.contains("mean length 5.00"),
        "{text}"
    );
}

#[test]
fn scicap_has_no_normalised_score_for_collapsed_captions() {
    let desk = caption_desk(&[(71, ".")], &[(71, "Figure 1.")]);
    assert!(desk.succeeds(&format!("{SCICAP} --json")).contains(r#""rouge2_normalized":null"#));
    assert!(desk.succeeds(SCICAP).contains("normalised undefined"));
}

#[test]
fn scicap_names_the_images_that_cannot_be_scored() {
    caption_desk(&[(71, "a")], &[(71, "a"), (72, "b")]).fails(SCICAP, &["p.json", "missing", "image 72"]);
    caption_desk(&[(71, "a")], &[(71, " ")]).fails(SCICAP, &["a.json", "no caption for image 71"]);
    caption_desk(&[(71, &"a ".repeat(1 << 20))], &[(71, "a")])
        .fails(SCICAP, &["p.json", "image 71", "1 MiB"]);
}

const ROUGE: &str = "score rouge --predictions p.txt --references r.txt";

#[test]
fn rouge_pairs_lines_however_they_are_saved() {
    let desk = Desk::new();
    desk.write("r.txt", "the cat runs home\nnothing\n");
    // The first pair shares all four stems, two of three bigrams, and a run of three. The second scores 0.
    for predictions in ["home the cats running\n\n", "\u{feff}Home, the cats running.\r\n\r\n \r\n\r\n"] {
        desk.write("p.txt", predictions);
        let want = [("rouge1", 0.5), ("rouge2", 1.0 / 3.0), ("rougeL", 0.375)];
        assert_scores(&desk.succeeds(&format!("{ROUGE} --json")), &want);
    }
    assert_eq!(desk.succeeds(ROUGE), "pairs   2\nROUGE-1 0.5000\nROUGE-2 0.3333\nROUGE-L 0.3750\n");
}

#[test]
fn rouge_refuses_files_that_do_not_pair_up() {
    let desk = Desk::new();
    desk.write("r.txt", "a\nb\n");
    for (predictions, problem) in [
        ("a\nb\nc".to_owned(), "3 in p.txt and 2 in r.txt"),
        (String::new(), "p.txt holds no lines"),
        (format!("a\n{}", "b ".repeat(1 << 20)), "p.txt: line 2 is longer"),
    ] {
        desk.write("p.txt", predictions);
        desk.fails(ROUGE, &[problem]);
    }
}
