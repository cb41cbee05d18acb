use sal_data::{nearest_word_scenes, write_records};
use serde_json::{Value, json};

use crate::Desk;

const TRAIN: &str = "vqa train --train q.json --val q.json --ocr ocr.json --model @t5 --batch-size 8";
const PREDICT: &str = "vqa predict --model m --questions q.json --ocr ocr.json --out p.json";

fn desk() -> Desk {
    let desk = Desk::new();
    write_records(&nearest_word_scenes(8, 0), desk.path("q.json"), desk.path("ocr.json")).unwrap();
    desk
}

#[test]
fn train_then_predict_then_score() {
    let desk = desk();
    desk.write("settings.toml", "\u{feff}dropout = 0.0\r\n[tss]\r\nseparation = \"index\"\r\n");
    let result = desk.succeeds(&format!(
        "{TRAIN} --out m --steps 300 --lr 0.01 --config settings.toml --set tss.separation=tag"
    ));
    assert!(result.starts_with("textvqa accuracy 100.00 at step 300"), "{result}");
    let settings = &desk.json("m/sal.json")["settings"];
    assert_eq!((&settings["dropout"], &settings["tss"]["separation"]), (&0.0.into(), &"tag".into()));

    desk.succeeds(PREDICT);
    let (questions, predictions) = (desk.json("q.json"), desk.json("p.json"));
    let want = questions["data"].as_array().unwrap().iter();
    let want =
        want.map(|row| serde_json::json!({"question_id": row["question_id"], "answer": row["answers"][0]}));
    assert_eq!(predictions, want.collect::<serde_json::Value>());
    assert!(
        desk.succeeds("score textvqa --predictions p.json --annotations q.json").contains("accuracy  100.00")
    );

    desk.succeeds(&format!("{PREDICT} --quantize int8"));
    assert_eq!(desk.json("p.json"), predictions);

    // Training goes on from a trained model, with its settings.
    let result = desk.succeeds(&format!("{} --out again --steps 1 --lr 1e-9", TRAIN.replace("@t5", "m")));
    assert!(result.starts_with("textvqa accuracy 100.00"), "{result}");
}

#[test]
fn the_seed_decides_the_weights() {
    let desk = desk();
    let weights = [("a", 1), ("b", 1), ("c", 2)].map(|(out, seed)| {
        desk.succeeds(&format!("{TRAIN} --out {out} --steps 3 --seed {seed}"));
        desk.read(&format!("{out}/model.safetensors"))
    });
    assert!(weights[0] == weights[1] && weights[0] != weights[2]);
}

#[test]
fn a_validation_set_that_would_always_score_zero_is_refused() {
    let (desk, mut scenes) = (Desk::new(), nearest_word_scenes(8, 0));
    scenes[2].answers.truncate(1);
    write_records(&scenes, desk.path("q.json"), desk.path("ocr.json")).unwrap();
    desk.fails(&format!("{TRAIN} --out m --steps 1"), &["one answer", "answer.benchmark=stvqa"]);
}

#[test]
fn a_loss_that_is_not_finite_saves_nothing() {
    let desk = desk();
    desk.fails(&format!("{TRAIN} --out m --steps 5 --lr 1e38"), &["step 2", "not a finite number"]);
    desk.fails(&format!("{TRAIN} --out n --steps 1 --lr 1e38"), &["step 1", "not a finite number"]);
    assert!(
        ["m/model.safetensors", "n/model.safetensors", "n/checkpoint-1"]
            .iter()
            .all(|name| !desk.path(name).exists())
    );
}

#[test]
fn bad_input_is_named_and_leaves_earlier_output_whole() {
    let desk = desk();
    let train = format!("{TRAIN} --out m --steps 1");
    desk.succeeds(&train);
    desk.succeeds(PREDICT);
    let earlier = || ["p.json", "m/model.safetensors", "m/sal.json"].map(|name| desk.read(name));
    let before = earlier();

    desk.fails(&train, &["m is not empty"]);
    desk.fails(&format!("{train} --set scp.colour=red"), &["scp.colour", "unknown field"]);
    desk.fails(&format!("{train} --set train.steps=many"), &["train.steps"]);
    desk.fails(&format!("{train} --lr 0"), &["learning_rate"]);
    desk.fails(&train.replace("@t5", "./absent"), &["unknown model", "absent"]);
    desk.write("bad.toml", "[train]\nspeed = 3\n");
    desk.fails(&format!("{train} --config bad.toml"), &["bad.toml", "train.speed"]);
    desk.fails(&PREDICT.replace("--model m", "--model @t5"), &["not a trained SaL model"]);
    desk.fails(&format!("{PREDICT} --set fusion.layout=true"), &["no weight", "layout"]);

    let (questions, mut ocr) = (desk.read("q.json"), desk.json("ocr.json"));
    desk.write("cut.json", &questions[..questions.len() / 2]);
    desk.write(
        "field.json",
        String::from_utf8(questions).unwrap().replacen("\"question\":", "\"query\":", 1),
    );
    ocr["data"][3]["ocr_info"].as_array_mut().unwrap().pop();
    desk.write("boxes.json", ocr.to_string());
    for command in [train.as_str(), PREDICT] {
        desk.fails(&command.replace("q.json", "cut.json"), &["cut.json", "cut off"]);
        desk.fails(&command.replace("q.json", "field.json"), &["field.json", "data[0]", "question"]);
        desk.fails(&command.replace("ocr.json", "boxes.json"), &["boxes.json", "scene-0-3", "10", "9"]);
    }
    assert!(earlier() == before);
}

#[test]
fn data_check_counts_and_names_what_is_missing() {
    let desk = Desk::new();
    let question = |id: u64, image, answer| json!({"question_id": id, "image_id": image, "question": "what?", "answers": [answer]});
    let mut questions =
        vec![question(1, "a", "Red cat."), question(2, "a", "red dog"), question(3, "b", "sun")];
    desk.write("q.json", json!({"data": questions}).to_string());
    let images =
        json!([{"image_id": "a", "ocr_tokens": ["CAT", "red", "sky"]}, {"image_id": "b", "ocr_tokens": []}]);
    desk.write("ocr.json", images.to_string());
    let check = "data check --questions q.json --ocr ocr.json --model @t5";
    let found: Value =
        serde_json::from_str(&desk.succeeds(&format!("{check} --json --set tss.ocr_tokens=8"))).unwrap();
    let want = json!({"questions": 3, "images": 2, "images_without_words": 1, "words": 6, "answers_in_ocr": 1, "cut_words": 2});
    want.as_object().unwrap().iter().for_each(|(name, want)| assert_eq!(&found[name], want, "{name}"));

    questions.push(question(4, "lost", "sun"));
    desk.write("q.json", json!({"data": questions}).to_string());
    let output = desk.run(check);
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stdout).contains("image lost"),
        "{output:?}"
    );
}

#[test]
fn an_image_with_no_ocr_is_refused_unless_that_is_allowed() {
    let (desk, train) = (desk(), format!("{TRAIN} --out m --steps 1"));
    let mut ocr = desk.json("ocr.json");
    ocr["data"].as_array_mut().unwrap().remove(2);
    desk.write("ocr.json", ocr.to_string());
    desk.fails(&train, &["scene-0-2", "--allow-missing-ocr"]);
    desk.succeeds(&format!("{train} --allow-missing-ocr"));
    desk.succeeds(&format!("{PREDICT} --allow-missing-ocr"));
    desk.succeeds("data check --questions q.json --ocr ocr.json --model m --allow-missing-ocr");
    assert_eq!(desk.json("p.json").as_array().unwrap().len(), 8);
}
