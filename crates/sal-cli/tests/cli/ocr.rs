//! `sal ocr` and `sal caption ocr`, with the toy model that reads blocks of colour.

use serde_json::{Value, json};

use crate::{Desk, fixture};

const LINES: [&str; 7] = ["rgb bbr", "gr rrgb g", "bg grr", "brg gb", "rb gggb", "ggr", "rr bgbg br"];

fn desk() -> Desk {
    let desk = Desk::new();
    std::fs::create_dir_all(desk.path("images/more")).unwrap();
    for name in ["images/a.png", "images/more/a.png"] {
        std::fs::copy(fixture("ocr/page.png"), desk.path(name)).unwrap();
    }
    desk
}

#[test]
fn ocr_prints_lines_or_json() {
    let desk = desk();
    assert_eq!(Vec::from_iter(desk.succeeds("ocr --model @ocr/model images/a.png").lines()), LINES);
    assert_eq!(
        desk.succeeds("ocr --model @ocr/model images --set min_confidence=0.905"),
        "images/a.png\trr bgbg br\nimages/more/a.png\trr bgbg br\n"
    );
    let page: Value =
        serde_json::from_str(&desk.succeeds("ocr --model @ocr/model images/a.png --json")).unwrap();
    assert_eq!((&page["image"], &page["width"]), (&json!("images/a.png"), &json!(420)));
    assert_eq!(page["lines"][0]["corners"][2], json!([167.0, 51.0]));
    assert_eq!(page["lines"][0]["words"][1]["text"], "bbr");

    desk.fails("ocr --model @ocr/model absent.png", &["absent.png"]);
    desk.fails("ocr --model images images", &["det.onnx", "detector"]);
    desk.fails("ocr --model @ocr/model images --set unclip=0", &["unclip"]);
}

#[test]
fn a_damaged_image_fails_the_command_but_not_the_others() {
    let desk = desk();
    desk.write("bad.png", "no picture");
    let output = desk.run("ocr --model @ocr/model bad.png images/a.png");
    let (lines, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert_eq!((output.status.code(), lines.lines().count()), (Some(1), LINES.len()));
    assert!(errors.contains("bad.png") && errors.contains("1 of 2 images"), "{errors}");
}

#[test]
fn caption_ocr_changes_nothing_but_the_ocr() {
    let desk = desk();
    let file = |first: &str, second: &str, third: &str| {
        format!(
            r#"{{"info": 1.50, "images": [{{"id": 1, "ocr": {first}, "file_name": "a.png", "big": 123456789012345678901}},
            {{{second}"id": "02", "file_name": "./more/a.png"}}, {{"id": 3, "file_name": "a.png", "ocr": {third}}}],
            "annotations": [{{"image_id": 1, "caption_no_index": "é", "mention": [["a"], ["b"]]}}]}}"#
        )
    };
    desk.write("f.json", format!("\u{feff}{}", file(r#"["old"]"#, "", "null")));
    let command = "caption ocr --model @ocr/model --figures f.json --images images --out";
    desk.succeeds(&format!("{command} out.json"));
    let lines = json!(LINES).to_string();
    assert_eq!(
        String::from_utf8(desk.read("out.json")).unwrap(),
        file(&lines, &format!("\"ocr\":{lines},"), &lines)
    );
    desk.fails(&format!("{command} f.json"), &["also an input"]);

    let outside = fixture("ocr/page.png");
    for (name, cause) in [
        (json!("../images/a.png"), "leads outside"),
        (json!(outside), "leads outside"),
        (json!("b.png"), "b.png"),
        (json!(null), "no `file_name`"),
    ] {
        desk.write(
            "f.json",
            json!({"images": [{"id": 7, "file_name": name}], "annotations": []}).to_string(),
        );
        desk.fails(&format!("{command} new.json"), &["f.json", "image 7", cause]);
        assert!(!desk.path("new.json").exists());
    }
}
