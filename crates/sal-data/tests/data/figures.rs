use sal_data::{Figure, Result, generated_figures, read_figures, require_captions, write_figures};
use serde_json::{Value, json};

use crate::{Scratch, assert_error};

fn read(file: Value) -> Result<Vec<Figure>> {
    read_figures(Scratch::new().write("f.json", file.to_string()))
}

fn strings(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}

#[test]
fn images_and_annotations_are_joined_by_id() {
    let file = json!({
        "images": [
            {"id": 3, "ocr": ["alone"]},
            {"id": "2", "file_name": "", "figure_type": null, "ocr": [""]},
            {"id": 1, "file_name": "1.png", "figure_type": "Graph Plot", "ocr": ["loss", " ", 10]},
        ],
        "annotations": [
            {"id": 2, "image_id": 1, "caption": "Figure 1: Loss.", "caption_no_index": "Loss.",
             "paragraph": ["p", "q"], "mention": [["a", "b"], [], ["c"]]},
            {"id": 1, "image_id": 2, "caption": "", "paragraph": null},
        ],
    });
    let figures = read(file.clone()).unwrap();
    let first = Figure {
        id: 1.into(),
        caption: Some("Figure 1: Loss.".into()),
        ocr: strings(&["loss", "10"]),
        mentions: strings(&["a", "b", "c"]),
        paragraphs: strings(&["p", "q"]),
        figure_type: Some("Graph Plot".into()),
        file_name: Some("1.png".into()),
    };
    let (ocr, mentions, paragraphs) = Default::default();
    let second =
        Figure { id: 2.into(), caption: None, ocr, mentions, paragraphs, figure_type: None, file_name: None };
    let third = Figure { id: 3.into(), ocr: strings(&["alone"]), ..second.clone() };
    assert_eq!(figures, [first, second, third]);
    assert_error(require_captions("f.json", &figures), &["f.json", "no caption for 2 images (2, 3)"]);

    let scratch = Scratch::new();
    let from_windows = format!("\u{feff}{file:#}\n\n").replace('\n', "\r\n");
    assert_eq!(read_figures(scratch.write("windows.json", from_windows)).unwrap(), figures);
    write_figures(scratch.path("out.json"), &figures).unwrap();
    assert_eq!(read_figures(scratch.path("out.json")).unwrap(), figures);
}

#[test]
fn texts_may_be_strings_or_lists_and_images_may_be_absent() {
    for texts in [json!("a"), json!(["a"]), json!([["a", ""], null])] {
        let figures =
            read(json!({"annotations": [{"image_id": 1, "paragraph": texts, "mention": texts}]})).unwrap();
        assert!(figures[0].paragraphs == ["a"] && figures[0].mentions == ["a"], "{texts}");
    }
}

#[test]
fn files_that_make_no_sense_are_named() {
    let (one, two) = (json!({"id": 1, "image_id": 1}), json!({"id": 2, "image_id": 2}));
    for (file, problem) in [
        (json!({"images": [], "annotations": []}), "holds no figures"),
        (json!({"images": [one]}), "missing field `annotations`"),
        (json!({"images": [one, one], "annotations": [one]}), "more than one entry for image 1"),
        (json!({"images": [one], "annotations": [one, one]}), "more than one entry for image 1"),
        (json!({"images": [one], "annotations": [one, two]}), "`images` has no entry for image 2"),
        (json!({"annotations": [one, {"image_id": 2, "mention": [[{}]]}]}), "annotations[1].mention[0][0]"),
        (json!([{"image_id": 1, "caption": "a submission"}]), "unexpected content"),
    ] {
        assert_error(read(file), &["f.json", problem]);
    }
}

#[test]
fn generated_figures_depend_only_on_the_seed() {
    assert_eq!(generated_figures(5, 1), generated_figures(9, 1)[..5]);
    assert_ne!(generated_figures(1, 1)[0].paragraphs, generated_figures(1, 2)[0].paragraphs);
}

#[test]
fn a_generated_caption_needs_the_ocr_and_the_right_sentence() {
    for Figure { caption, ocr, mentions, paragraphs, .. } in generated_figures(200, 0) {
        let (caption, paragraph, axis) = (caption.unwrap(), &paragraphs[0], ocr.last().unwrap());
        assert!(caption.contains(axis) && !paragraph.contains(axis), "{caption} / {paragraph}");
        assert!(paragraph.contains(&mentions[0]) && paragraph.matches("Figure").count() == 4);

        let label = caption.split(':').next().unwrap();
        let set =
            caption.split(" on ").nth(1).unwrap().split(" versus").next().unwrap().trim_end_matches('.');
        let naming_it: Vec<_> = paragraph.split('.').filter(|sentence| sentence.contains(set)).collect();
        assert!(naming_it.len() == 1 && naming_it[0].contains(label), "{caption} / {paragraph}");
        assert!(mentions[0].contains(label) && !mentions[0].contains(set));
    }
}
