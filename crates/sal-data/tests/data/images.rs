//! Finding an image by its many names, in files and in folders.

use sal_data::{Id, ImageFolder, Images, Result, Sources, read_ocr, read_records};
use serde_json::{Value, json};

use crate::{Scratch, assert_error, fixture};

fn questions(images: &[&str]) -> String {
    let row = |(id, image)| json!({"question_id": id, "file_path": image, "question": "?"});
    images.iter().enumerate().map(row).collect::<Value>().to_string()
}

/// Which of the OCR's `entries` each of `images` finds.
fn found(entries: &[&str], images: &[&str]) -> Result<Vec<String>> {
    let scratch = Scratch::new();
    let ocr: Value = entries.iter().map(|name| json!({"image_id": name, "ocr_tokens": [name]})).collect();
    let ocr = read_ocr([scratch.write("ocr.json", ocr.to_string())])?;
    let records = read_records(scratch.write("q.json", questions(images)), Some(&ocr))?;
    Ok(records.iter().map(|record| record.words[0].text.clone()).collect())
}

#[test]
fn names_agree_without_folders_and_extensions() {
    let spellings = ["7", "7.jpg", "7.JPEG", "train/7", "./train/7.npy", "train\\7.jpg", "/data/train/7.jpg"];
    for entry in spellings {
        assert_eq!(found(&[entry, "17", "7.5"], &spellings).unwrap(), [entry; 7]);
    }
    assert_eq!(found(&["7", "a/7", "7.png"], &["7", "a/7.jpg", "7.png"]).unwrap(), ["7", "a/7", "7.png"]);
    for (entry, image) in [("test/7", "train/7"), ("7.png", "7.jpg"), ("007", "7"), ("rain/7", "train/7")] {
        assert_error(found(&[entry], &[image]), &["no OCR", image]);
    }
}

#[test]
fn an_ambiguous_name_is_an_error() {
    assert_error(found(&["a/7", "b/7"], &["7.jpg"]), &["image 7.jpg could be a/7 (in", "ocr.json", "or b/7"]);
    assert_error(found(&["7.jpg", "7.png"], &["7"]), &["7.jpg", "7.png"]);
    assert_error(
        found(&["7"], &["b/7.jpg", "a/7.jpg"]),
        &["ocr.json: 7 could be image a/7.jpg or image b/7.jpg"],
    );
    assert_error(found(&["7"], &["7.png", "7.jpg"]), &["image 7.jpg or image 7.png"]);
}

#[test]
fn one_set_of_sources_serves_several_question_files() {
    let scratch = Scratch::new();
    let more = scratch.write("7.json", r#"{"ocr_tokens": ["seven"]}"#);
    let images =
        Images::open(&Sources { ocr: vec![fixture("ocr/amazon.json"), more], ..Sources::default() }).unwrap();
    assert_eq!(images.records(fixture("questions/textvqa.json")).unwrap()[0].words[0].text, "STOP");
    assert_eq!(
        images.records(scratch.write("a.json", questions(&["a/7.jpg"]))).unwrap()[0].words[0].text,
        "seven"
    );
    assert_error(images.records(scratch.write("b.json", questions(&["b/7.jpg"]))), &["a/7.jpg", "b/7.jpg"]);
}

#[test]
fn a_survey_lists_what_records_refuses() {
    let scratch = Scratch::new();
    let ocr = vec![fixture("ocr/amazon.json"), scratch.write("extra.json", r#"{"ocr_tokens": []}"#)];
    let sources = Sources {
        ocr,
        objects: vec![fixture("objects/dicts")],
        images: Some(fixture("images")),
        ..Sources::default()
    };
    let images = Images::open(&sources).unwrap();
    let path = scratch.write("q.json", questions(&["007", "gone", "extra", "gone"]));
    let survey = images.survey(&path).unwrap();
    assert_eq!(survey.records.iter().map(|record| record.words.len()).collect::<Vec<_>>(), [1, 0, 0, 0]);
    let both = ["gone", "extra"].map(Id::from);
    assert_eq!(
        [&*survey.missing_ocr, &survey.missing_features, &survey.missing_images],
        [&both[..1], &both, &both]
    );
    assert_error(images.records(&path), &["q.json", "no OCR for 2 questions (1, 3)", "image gone"]);
    assert_error(
        images.records(scratch.write("q.json", questions(&["extra"]))),
        &["no features for image extra"],
    );

    let by_path = r#"[{"question_id": 1, "image_id": 42, "file_path": "train/007", "question": "?"}]"#;
    let file = images.survey(scratch.write("q.json", by_path)).unwrap().files.remove(0);
    assert!(file.is_some_and(|file| file.to_string().contains("007.")));

    let lenient = Images::open(&Sources { allow_missing_ocr: true, ..sources }).unwrap();
    assert_error(
        lenient.records(scratch.write("q.json", questions(&["gone"]))),
        &["no features for image gone"],
    );
}

#[test]
fn a_source_with_nothing_in_it_is_an_error() {
    let scratch = Scratch::new();
    let dir = || vec![scratch.dir().to_owned()];
    assert_error(Images::open(&Sources { ocr: dir(), ..Sources::default() }), &["holds no images"]);
    assert_error(Images::open(&Sources { objects: dir(), ..Sources::default() }), &["holds no features"]);
    assert_error(Images::open(&Sources { extracted: dir(), ..Sources::default() }), &["not an extraction"]);
    assert_error(ImageFolder::open(scratch.dir()), &["holds no images"]);
    assert_error(ImageFolder::open(scratch.path("absent")), &["cannot read", "absent"]);
}

#[test]
fn a_folder_lists_its_images_in_order() {
    let scratch = Scratch::new();
    for name in ["b/2.PNG", "b/1.jpeg", "a/deep/1.webp", "z.jpg", "notes.txt", "._z.jpg", ".cache/3.jpg"] {
        scratch.write(name, "");
    }
    let folder = ImageFolder::open(scratch.dir()).unwrap();
    let ids: Vec<_> = folder.iter().map(|(id, _)| id.as_str()).collect();
    assert_eq!(ids, ["a/deep/1.webp", "b/1.jpeg", "b/2.PNG", "z.jpg"]);
    assert_eq!(folder.find(&2.into()).unwrap(), Some(&*scratch.path("b/2.PNG")));
    assert_eq!(folder.find(&"../notes.txt".into()).unwrap(), None);
    assert_error(folder.find(&1.into()), &["a/deep/1.webp", "b/1.jpeg"]);
}

#[cfg(unix)]
#[test]
fn links_are_followed_but_not_in_circles() {
    let scratch = Scratch::new();
    for name in ["root/real/1.jpg", "elsewhere/2.jpg", "private/3.jpg"] {
        scratch.write(name, "");
    }
    let links = [
        ("..", "root/up"),
        ("real", "root/again"),
        ("../elsewhere", "root/more"),
        ("../root", "elsewhere/back"),
    ];
    for (target, link) in links.into_iter().chain([("self", "root/self"), ("real/1.jpg", "root/4.jpg")]) {
        std::os::unix::fs::symlink(target, scratch.path(link)).unwrap();
    }
    let folder = ImageFolder::open(scratch.path("root")).unwrap();
    assert_eq!(
        folder.iter().map(|(id, _)| id.as_str()).collect::<Vec<_>>(),
        ["4.jpg", "more/2.jpg", "real/1.jpg"]
    );
}

#[test]
fn a_size_comes_from_the_header_alone() {
    let scratch = Scratch::new();
    let jpeg = std::fs::read(fixture("images/train/007.jpg")).unwrap();
    let scan = jpeg.windows(2).position(|marker| marker == [0xff, 0xda]).unwrap();
    let first_box = |image: &[u8]| {
        scratch.write("images/007.jpg", image);
        let sources = Sources {
            ocr: vec![fixture("ocr/tap")],
            images: Some(scratch.path("images")),
            ..Sources::default()
        };
        Ok(Images::open(&sources)?.records(scratch.write("q.json", questions(&["007"])))?[0].words[0].bbox)
    };
    assert_eq!(first_box(&jpeg[..scan + 12]).unwrap(), Some([0.1, 0.1, 0.5, 0.2]));
    assert_error(first_box(&jpeg[..40]), &["007.jpg", "cannot read the image's size"]);
}
