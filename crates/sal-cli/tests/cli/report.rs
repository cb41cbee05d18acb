use sal_data::{nearest_word_scenes, write_records};
use serde_json::json;

use crate::Desk;

const ANSWERS: &str = "report --predictions p.json --annotations q.json --out r.html";
const CAPTIONS: &str = "report --predictions c.json --annotations figures.json --out r.html";

/// A black pixel, as a GIF.
const PIXEL: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";

/// Four scenes, of which three are answered rightly; two figures with captions; and one image for each set.
fn desk() -> Desk {
    let (desk, scenes) = (Desk::new(), nearest_word_scenes(4, 0));
    write_records(&scenes, desk.path("q.json"), desk.path("ocr.json")).unwrap();
    let mut rows: Vec<_> =
        scenes.iter().map(|scene| json!({"question_id": scene.id, "answer": scene.answers[0]})).collect();
    rows[3]["answer"] = "<b>no</b>".into();
    rows.reverse();
    desk.write("p.json", format!("\u{feff}{}\r\n", json!(rows)));

    let figures = json!({
        "images": [{"id": 1, "file_name": "loss.gif"}, {"id": 2, "file_name": "absent.png"}],
        "annotations": [{"image_id": 1, "caption": "loss per step"}, {"image_id": 2, "caption": "a bar chart"}],
    });
    desk.write("figures.json", figures.to_string());
    desk.write(
        "c.json",
        r#"[{"image_id": "2", "caption": "no"}, {"image_id": 1, "caption": "loss per step"}]"#,
    );
    std::fs::create_dir(desk.path("images")).unwrap();
    desk.write("images/scene-0-1.gif", PIXEL);
    desk.write("images/loss.gif", PIXEL);
    desk
}

fn page(desk: &Desk, line: &str) -> String {
    desk.succeeds(line);
    String::from_utf8(desk.read("r.html")).unwrap()
}

fn counts<const N: usize>(page: &str, parts: [&str; N]) -> [usize; N] {
    parts.map(|part| page.matches(part).count())
}

#[test]
fn answers_with_or_without_their_ocr_and_images() {
    let desk = desk();
    let parts = ["which word is nearest", r#"<g class="both">"#, "data:image/jpeg", r#"class="canvas""#];
    let bare = page(&desk, ANSWERS);
    assert!(bare.contains(r#"class="value">75.00<"#) && bare.contains("&lt;b&gt;no"));
    assert_eq!(counts(&bare, parts), [4, 0, 0, 0]);
    assert_eq!(
        counts(&page(&desk, &format!("{ANSWERS} --ocr ocr.json --images images")), parts),
        [4, 3, 1, 3]
    );
    assert_eq!(counts(&page(&desk, &format!("{ANSWERS} --ocr ocr.json --examples 2")), parts), [2, 1, 0, 2]);
    assert!(page(&desk, &format!("{ANSWERS} --benchmark stvqa")).contains("by ST-VQA"));
}

#[test]
fn captions_are_recognised_from_the_files() {
    let page = page(&desk(), &format!("{CAPTIONS} --images images"));
    assert_eq!(counts(&page, [r#"class="value">0.5000<"#, "a bar chart", "data:image/jpeg"]), [1, 1, 1]);
}

#[test]
fn a_run_gives_curves_and_a_heat_map_for_each_head() {
    let desk = desk();
    let train = "vqa train --train q.json --val q.json --ocr ocr.json --model @t5 --batch-size 4 --steps 3";
    desk.succeeds(&format!("{train} --out m --set scp.grid=5"));
    let page_of = |run: &str| page(&desk, &format!("report --out r.html --run {}", desk.path(run).display()));
    let (html, heads) = (page_of("m"), desk.json("m/config.json")["num_heads"].as_u64().unwrap() as usize);
    let parts = ["<polyline", "The bias of head", "grid of 5 × 5", "saved at step 3"];
    assert_eq!(counts(&html, parts), [5, heads, 1, 1]);
    assert!(!html.contains(desk.path("").file_name().unwrap().to_str().unwrap()));

    desk.succeeds("export --model m --out exported");
    assert_eq!(counts(&page_of("exported"), parts), [0, heads, 1, 0]);

    desk.succeeds(&format!("{train} --out plain --set scp.enabled=false"));
    assert_eq!(counts(&page_of("plain"), parts), [5, 0, 0, 1]);
}

#[test]
fn bad_input_is_named_and_leaves_an_earlier_page_whole() {
    let desk = desk();
    let earlier = page(&desk, ANSWERS);
    desk.fails("report --out r.html", &["--run"]);
    desk.fails("report --predictions p.json --out r.html", &["--annotations"]);
    desk.fails("report --run absent --out r.html", &["absent", "no such folder"]);
    desk.fails("report --run images --out r.html", &["log.jsonl"]);
    desk.fails(&format!("{ANSWERS} --examples 1001"), &["limit of 1000"]);
    desk.fails(&format!("{ANSWERS} --images absent"), &["absent"]);
    desk.fails(&format!("{CAPTIONS} --benchmark stvqa"), &["--benchmark"]);
    desk.fails(&ANSWERS.replace("r.html", "ocr.json"), &["ocr.json", "not an .html file"]);

    desk.write("images/scene-0-1.gif", &PIXEL[..12]);
    desk.fails(&format!("{ANSWERS} --images images"), &["scene-0-1.gif"]);
    desk.write("p.json", r#"[{"question_id": "scene-0-0", "answer": "sun"}]"#);
    desk.fails(ANSWERS, &["p.json", "missing predictions", "scene-0-1"]);
    desk.write("figures.json", r#"{"annotations": [{"image_id": 1"#);
    desk.fails(CAPTIONS, &["figures.json", "cut off"]);
    assert!(desk.read("r.html") == earlier.as_bytes());
}

#[test]
fn a_run_is_reported_after_a_power_cut_and_during_its_first_save() {
    let desk = desk();
    desk.succeeds("vqa train --train q.json --val q.json --ocr ocr.json --model @t5 --steps 2 --out m");
    desk.write("m/log.jsonl", [desk.read("m/log.jsonl"), vec![0; 9]].concat());
    let whole = page(&desk, "report --run m --out r.html");
    std::fs::remove_file(desk.path("m/model.safetensors")).unwrap();
    let early = page(&desk, "report --run m --out r.html");
    assert!(early.contains("<svg") && early.len() < whole.len());
}
