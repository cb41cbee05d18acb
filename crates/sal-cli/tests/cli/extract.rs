//! `sal extract`, with the tiny OCR networks, DETR and ViT.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use sal_data::{Images, ModelFiles, Sources};
use sal_kernels::Backend;
use sal_vision::{Detector, ObjectSettings, Vit, open_image};

use crate::{Desk, fixture};

const EXTRACT: &str = "extract --images photos --ocr-model @ocr/model --detector @detr --patches @vit --set objects.threshold=0.2";

fn desk_with_photos() -> Desk {
    let desk = Desk::new();
    fs::create_dir_all(desk.path("photos/more")).unwrap();
    for (name, source) in [("a.png", "noise"), ("b.png", "map"), ("more/page.png", "page")] {
        fs::copy(fixture(&format!("ocr/{source}.png")), desk.path("photos").join(name)).unwrap();
    }
    desk
}

fn contents(desk: &Desk, out: &str) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(desk.path(out).join("images")).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

#[test]
fn what_is_extracted_reads_back_as_the_models_gave_it() {
    let desk = desk_with_photos();
    assert!(desk.succeeds(&format!("{EXTRACT} --out out")).contains("all 3 images: 3 new, 0 from"));
    desk.write(
        "q.json",
        r#"{"data": [{"question_id": 1, "question": "what?", "file_path": "more/page.png"}]}"#,
    );
    let sources = Sources { extracted: vec![desk.path("out")], ..Sources::default() };
    let record = Images::open(&sources).unwrap().records(desk.path("q.json")).unwrap().remove(0);
    assert!(record.words.len() > 1 && record.objects.len() > 1);

    let (backend, image) =
        (Backend::new(&candle_core::Device::Cpu).unwrap(), open_image(fixture("ocr/page.png")).unwrap());
    let [detr, vit] = ["detr", "vit"].map(|name| ModelFiles::open_dir(fixture(name)).unwrap());
    let settings = ObjectSettings { threshold: 0.2, ..Default::default() };
    let detector = Detector::load(&detr, &backend).unwrap().with_settings(settings).unwrap();
    let regions = detector.regions(&image, &record.words).unwrap();
    assert_eq!(*record.objects, regions.objects);
    assert_eq!(record.visual.ocr.as_ref().unwrap().extractor(), detector.name());
    let patches = Vit::load(&vit, &backend).unwrap().patches(&image).unwrap();
    let stored = [record.visual.ocr, record.visual.objects, record.visual.patches];
    assert_eq!(
        stored.map(|features| features.unwrap().read().unwrap()),
        [regions.word_features, regions.object_features, patches]
    );
}

#[test]
fn bad_images_are_named_after_the_rest_and_a_rerun_completes_the_folder() {
    let desk = desk_with_photos();
    desk.succeeds(&format!("{EXTRACT} --out whole"));
    let (first, second) = (desk.read("photos/a.png"), desk.read("photos/b.png"));
    desk.write("photos/a.png", &first[..first.len() / 2]);
    desk.write("photos/b.png", "not found");
    desk.fails(&format!("{EXTRACT} --out out"), &["2 of 3", "a.png: cannot decode", "b.png is not a JPEG"]);
    desk.write("photos/a.png", first);
    desk.write("photos/b.png", second);
    assert!(desk.succeeds(&format!("{EXTRACT} --out out")).contains("2 new, 1 from earlier"));
    assert!(contents(&desk, "out") == contents(&desk, "whole"));
}

#[test]
fn a_folder_takes_one_set_of_models_and_settings() {
    let desk = desk_with_photos();
    let words_only = "extract --images photos --ocr-model @ocr/model --no-regions --out words";
    desk.succeeds(words_only);
    assert_eq!(contents(&desk, "words").len(), 3);
    desk.fails(&format!("{EXTRACT} --out words"), &["words", "regions none", "another folder"]);
    desk.fails(&format!("{words_only} --set ocr.min_confidence=0.9"), &["another folder"]);
    desk.succeeds(&format!("{EXTRACT} --out out"));
    desk.fails(&format!("{EXTRACT} --out out --set objects.count=2"), &["count 100", "count 2"]);
    desk.fails(&format!("{EXTRACT} --out new --set objects.threshold=50"), &["objects.threshold"]);
    desk.fails(&format!("{EXTRACT} --out new --no-regions"), &["--detector", "--no-regions"]);
}

#[test]
fn a_model_trained_on_an_extraction_answers_from_photos_with_the_same_models() {
    let desk = desk_with_photos();
    desk.succeeds(&format!("{EXTRACT} --out out"));
    let photos = [("a.png", "cat"), ("b.png", "dog"), ("more/page.png", "sun")];
    let questions = photos.map(|(photo, answer)| {
        serde_json::json!({"question_id": answer, "question": "what?", "file_path": photo, "answers": [answer]})
    });
    desk.write("q.json", serde_json::json!({"data": questions}).to_string());
    let train = "vqa train --train q.json --val q.json --extracted out --model @t5 --out m --batch-size 3";
    desk.succeeds(&format!("{train} --steps 200 --lr 0.01 --set dropout=0 --set fusion.patches=true"));
    let fusion = &desk.json("m/sal.json")["settings"]["fusion"];
    assert!(fusion["ocr_features"] == true && fusion["object_features"] == true);

    let ask = "vqa ask --model m --ocr-model @ocr/model --detector @detr --patches @vit";
    for (photo, answer) in photos {
        let line = format!("{ask} --set objects.threshold=0.2 --image photos/{photo} what? what?");
        assert_eq!(desk.succeeds(&line), format!("{answer}\n{answer}\n"));
    }
    let quantized =
        format!("{ask} --set objects.threshold=0.2 --image photos/more/page.png --quantize int8 what?");
    assert_eq!(desk.succeeds(&quantized).lines().count(), 1);
    desk.fails(&format!("{ask} --image photos/more/page.png what?"), &["but the model is for those from"]);
}
