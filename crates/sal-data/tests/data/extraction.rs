use std::fs;

use sal_data::{Extracted, Extraction, Extractors, Images, Matrix, Record, Result, Sources, Word};
use serde_json::{Value, json};

use crate::{Scratch, assert_error, fixture};

fn extractors() -> Extractors {
    Extractors { ocr: "reader".into(), regions: Some("detector".into()), patches: Some("vit".into()) }
}

fn extracted(text: &str) -> Extracted {
    let matrix = |rows: usize| {
        Some(Matrix { rows, width: 3, values: (0..rows * 3).map(|n| n as f32 / 3.0).collect() })
    };
    Extracted {
        width: 200,
        height: 400,
        words: vec![Word { text: text.into(), bbox: Some([0.1, 1.0 / 3.0, 0.7, 1.0]) }],
        objects: Vec::new(),
        ocr_features: matrix(1),
        object_features: matrix(0),
        patches: matrix(4),
    }
}

fn records(scratch: &Scratch, images: &[&str], sources: Sources) -> Result<Vec<Record>> {
    let rows: Value = images
        .iter()
        .map(|image| json!({"question_id": image, "image_id": image, "question": "?"}))
        .collect();
    let images = Images::open(&Sources { extracted: vec![scratch.path("out")], ..sources })?;
    images.records(scratch.write("q.json", rows.to_string()))
}

#[test]
fn what_is_written_is_read_back_under_any_id() {
    let (scratch, long) = (Scratch::new(), "é".repeat(500));
    let ids = ["a/b.jpg", "a_b.jpg", "A/B.jpg", "../../escape", "/absolute", "..", "nul\0", &long];
    let extraction = Extraction::open(scratch.path("out"), &extractors()).unwrap();
    for id in ids {
        assert!(!extraction.has(&id.into()));
        extraction.write(&id.into(), &extracted(id)).unwrap();
        assert!(extraction.has(&id.into()));
    }
    assert_eq!(
        (scratch.file_count(), scratch.path("out/images").read_dir().unwrap().count()),
        (1, 4 * ids.len())
    );

    for (Record { words, visual, .. }, id) in
        records(&scratch, &ids, Sources::default()).unwrap().into_iter().zip(ids)
    {
        let (want, features) =
            (extracted(id), [visual.ocr, visual.objects, visual.patches].map(Option::unwrap));
        assert_eq!(*words, want.words);
        assert_eq!(features.each_ref().map(|it| it.extractor()), ["detector", "detector", "vit"]);
        assert_eq!(
            features.map(|it| it.read().ok()),
            [want.ocr_features, want.object_features, want.patches]
        );
    }
}

#[test]
fn features_are_saved_as_numpy_saves_them() {
    let (scratch, numpys) = (Scratch::new(), fs::read(fixture("ocr/tap/train/007.npy")).unwrap());
    let values = numpys[128..].as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let found = Extracted { ocr_features: Some(Matrix { rows: 1, width: 6, values }), ..extracted("a") };
    Extraction::open(scratch.dir(), &extractors()).unwrap().write(&7.into(), &found).unwrap();
    let mut files = scratch.path("images").read_dir().unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(
        fs::read(files.find(|path| path.to_string_lossy().ends_with(".ocr.npy")).unwrap()).unwrap(),
        numpys
    );
}

#[test]
fn an_interrupted_image_is_not_there() {
    let scratch = Scratch::new();
    let open = || Extraction::open(scratch.path("out"), &extractors()).unwrap();
    let extraction = open();
    extraction.write(&"done".into(), &extracted("a")).unwrap();
    extraction.write(&"cut".into(), &extracted("b")).unwrap();
    // A folder in the place of the last matrix stops the next write part way.
    let mut files = scratch.path("out/images").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_last = |name: &str| name.starts_with("cut-") && name.ends_with(".patches.npy");
    let last = files.find(|path| is_last(&path.file_name().unwrap().to_string_lossy())).unwrap();
    fs::remove_file(&last).and_then(|()| fs::create_dir(&last)).unwrap();
    assert_error(extraction.write(&"cut".into(), &extracted("c")), &["cannot write", "patches.npy"]);
    fs::remove_dir(last).unwrap();
    let draft = scratch.write("out/images/.sal-x.tmp", "half a file");
    drop(extraction);

    assert_error(records(&scratch, &["done", "cut"], Sources::default()), &["no OCR", "image cut"]);
    let extraction = open();
    assert!(extraction.has(&"done".into()) && !extraction.has(&"cut".into()) && !draft.exists());
    extraction.write(&"cut".into(), &extracted("c")).unwrap();
    assert_eq!(records(&scratch, &["cut"], Sources::default()).unwrap()[0].words[0].text, "c");
}

#[test]
fn a_folder_has_one_writer_one_format_and_one_set_of_extractors() {
    let scratch = Scratch::new();
    let open = |extractors| Extraction::open(scratch.path("out"), &extractors);
    let first = open(extractors()).unwrap();
    assert_error(open(extractors()), &["out", "another process"]);
    drop(first);
    assert_error(open(Extractors { patches: None, ..extractors() }), &["out", "patches vit", "patches none"]);
    assert_error(Extraction::open(scratch.dir(), &extractors()), &["not empty"]);
    assert_eq!(scratch.file_count(), 1);
    assert_error(
        Images::open(&Sources { ocr: vec![scratch.path("out")], ..Sources::default() }),
        &["is an extraction"],
    );
    scratch.write("out/extraction.json", r#"{"format": 2}"#);
    assert_error(open(extractors()), &["extraction.json", "format 2"]);
}

#[test]
fn what_could_not_be_trained_on_is_not_written() {
    let scratch = Scratch::new();
    let extraction = Extraction::open(scratch.dir(), &extractors()).unwrap();
    let changed = |change: fn(&mut Extracted)| {
        let mut found = extracted("a");
        change(&mut found);
        extraction.write(&7.into(), &found)
    };
    assert_error(changed(|found| found.words.clear()), &["image 7 has 1 rows of ocr features, not 0"]);
    assert_error(changed(|found| found.patches = None), &["lacks its patches features from vit"]);
    assert_error(
        changed(|found| found.patches.as_mut().unwrap().values[7] = f32::NAN),
        &["not finite, in row 2"],
    );
    assert_error(changed(|found| found.patches.as_mut().unwrap().width = 4), &["12 feature values"]);
    assert_error(changed(|found| found.words[0].bbox = Some([0.0, 0.0, 40.0, 12.0])), &["in fractions"]);
    assert_eq!(scratch.path("images").read_dir().unwrap().count(), 0);
}

#[test]
fn other_ocr_takes_the_size_and_patches_but_not_the_words_features() {
    let scratch = Scratch::new();
    Extraction::open(scratch.path("out"), &extractors())
        .unwrap()
        .write(&"train/007.jpg".into(), &extracted("a"))
        .unwrap();
    let record =
        records(&scratch, &["007"], Sources { ocr: vec![fixture("ocr/google.json")], ..Sources::default() });
    let Record { words, visual, .. } = record.unwrap().remove(0);
    assert_eq!(*words, [Word { text: "1.50".into(), bbox: Some([0.1, 0.1, 0.5, 0.2]) }]);
    assert!(visual.ocr.is_none() && visual.patches.is_some());
}
