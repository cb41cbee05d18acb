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
