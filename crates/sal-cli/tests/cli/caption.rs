use sal_data::{Figure, read_captions, read_figures, write_figures};
use serde_json::json;

use crate::Desk;

const SETS: &str = "--train f.json --val f.json";

/// Figures with each part missing in turn, and one with a paragraph far past any budget.
fn desk() -> Desk {
    let figure = |id: u64, word: &str| Figure {
        id: id.into(),
        caption: Some(format!("{word} on water")),
        ocr: vec![word.into()],
        mentions: vec![format!("Fig. 2 is {word}.")],
        paragraphs: vec![format!(
            "Table 1 is sun. It is red. Fig. 2 is {word}. It is blue. Figure 5 is moon."
        )],
        figure_type: None,
        file_name: None,
    };
    let figures = [
        Figure { ocr: vec![], ..figure(1, "boat") },
        Figure { mentions: vec![], ..figure(2, "fish") },
        Figure { paragraphs: vec![], ..figure(3, "bird") },
        Figure { ocr: vec![], mentions: vec![], paragraphs: vec![], ..figure(4, "ship") },
        Figure { paragraphs: vec!["sea ".repeat(100_000)], ..figure(5, "stone") },
    ];
    let desk = Desk::new();
    write_figures(desk.path("f.json"), &figures).unwrap();
    desk
}

#[test]
fn every_stage_runs_on_every_kind_of_backbone() {
    for model in ["t5", "pegasus_x", "bart"] {
        let desk = desk();
        desk.succeeds("caption refine --figures f.json --out r.json");
        assert_eq!(
            read_figures(desk.path("r.json")).unwrap()[0].paragraphs,
            ["It is red. Fig. 2 is boat. It is blue."]
        );

        let short = "--set input.paragraph_tokens=40 --set input.mention_tokens=24 --set dropout=0";
        let result = desk.succeeds(&format!(
            "caption train {SETS} --model @{model} --out m --steps 250 --lr 0.01 {short}"
        ));
        assert!(result.starts_with("ROUGE-2 x 100 100.00"), "{model}: {result}");
        desk.succeeds("caption candidates --model m --figures f.json --out c.json");
        assert_eq!(desk.json("c.json")[4]["candidates"].as_array().unwrap().len(), 4);
        desk.succeeds(&format!("caption brio {SETS} --model m --candidates c.json --out b --steps 5"));
        assert_ne!(desk.read("b/model.safetensors"), desk.read("m/model.safetensors"));

        desk.succeeds("caption predict --model b --figures f.json --out p.json");
        assert_eq!(desk.json("p.json")[1], json!({"image_id": 2, "caption": "fish on water"}), "{model}");
        assert!(
            desk.succeeds("score scicap --predictions p.json --annotations f.json --json")
                .contains("\"rouge2\":1.0")
        );
    }
}

#[test]
fn fuse_picks_the_caption_that_the_others_agree_with() {
    let desk = Desk::new();
    for (name, caption) in
        [("a", "error against time"), ("b", "loss of the model"), ("c", "loss of the large model")]
    {
        desk.write(name, json!([{"image_id": 1, "caption": caption}]).to_string());
    }
    desk.succeeds("caption fuse a b c --out p.json");
    assert_eq!(read_captions(desk.path("p.json")).unwrap()[0].caption, "loss of the model");
    desk.fails("caption fuse a b --out a", &["also an input"]);
}

#[test]
fn a_collapsed_model_is_never_kept() {
    let desk = desk();
    let bare = |figure| Figure { caption: Some("figure 3.".into()), ..figure };
    let figures: Vec<Figure> = read_figures(desk.path("f.json")).unwrap().into_iter().map(bare).collect();
    write_figures(desk.path("bare.json"), &figures).unwrap();
    desk.write(
        "c.json",
        json!(
            (1..=5).map(|id| json!({"image_id": id, "candidates": ["figure 3.", "sea"]})).collect::<Vec<_>>()
        )
        .to_string(),
    );
    let brio = "caption brio --train bare.json --val f.json --model @t5 --candidates c.json --out b";
    desk.fails(
        &format!("{brio} --steps 300 --lr 0.02 --set input.paragraph_tokens=9"),
        &["collapsed", "no model was kept"],
    );
    assert!(!desk.path("b/model.safetensors").exists());
}

#[test]
fn bad_input_is_named() {
    let desk = desk();
    desk.write("c.json", json!([{"image_id": 1, "candidates": ["sea"]}]).to_string());
    desk.fails(
        &format!("caption brio {SETS} --model @t5 --candidates c.json --out b"),
        &["c.json", "has no candidates"],
    );
    desk.fails(
        &format!("caption train {SETS} --model @bart --out m --set input.paragraph_tokens=600"),
        &["512 positions"],
    );
    desk.fails(
        &format!("caption train {SETS} --model @bart --out m --set search.beams=2"),
        &["search.beams"],
    );
    desk.fails("caption refine --figures f.json --out f.json", &["also an input"]);
}
