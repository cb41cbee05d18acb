//! Whole images. The toy model of tests/oracle/ppocr.py reads blocks of colour, on grey bars, as r, g and b.

use std::collections::HashMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

use image::{Rgb, RgbImage, imageops};
use sal_data::ModelFiles;
use sal_vision::{Line, OcrSettings, Reader, Result, open_image};
use serde::Deserialize;
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/ocr").join(name)
}

fn load(dir: impl AsRef<Path>, settings: OcrSettings) -> Result<Reader> {
    Reader::load(&ModelFiles::open_dir(dir)?, settings)
}

/// Small images need no enlarging to be read by the toy model.
fn toy() -> Reader {
    load(fixture("model"), OcrSettings { min_side: 0, ..OcrSettings::default() }).unwrap()
}

fn copy_of_toy() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for name in ["det.onnx", "cls.onnx", "rec.onnx"] {
        std::fs::copy(fixture("model").join(name), dir.path().join(name)).unwrap();
    }
    dir
}

fn texts(lines: Result<Vec<Line>>) -> Vec<String> {
    lines.unwrap().into_iter().map(|line| line.text).collect()
}

#[track_caller]
fn assert_error<T>(result: Result<T>, parts: &[&str]) {
    let error = result.err().expect("an error");
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let message = causes.fold(error.to_string(), |message, cause| format!("{message}: {cause}"));
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[derive(Deserialize)]
struct Page {
    /// RapidOCR's corners, text and confidence.
    lines: Vec<([[f32; 2]; 4], String, f32)>,
    /// Where the middle of each word was drawn.
    words: HashMap<String, [f32; 2]>,
}

fn page() -> (RgbImage, Page) {
    (open_image(fixture("page.png")).unwrap(), sal_data::read_json(fixture("page.json")).unwrap())
}

#[test]
fn lines_equal_those_of_rapidocr() {
    let (image, want) = page();
    let lines = load(fixture("model"), OcrSettings::default()).unwrap().read(&image).unwrap();
    assert_eq!(lines.len(), want.lines.len());
    for (line, (corners, text, confidence)) in lines.iter().zip(want.lines) {
        assert_eq!((line.corners, &line.text), (corners, &text));
        assert!((line.confidence - confidence).abs() < 1e-4, "{text}: {} for {confidence}", line.confidence);
    }
}

#[test]
fn words_lie_where_they_were_drawn_however_their_line_is_turned() {
    let (image, mut want) = page();
    for word in toy().read(&image).unwrap().into_iter().flat_map(|line| line.words) {
        let ([x1, y1, x2, y2], [x, y]) = (word.bbox.unwrap(), want.words.remove(&word.text).unwrap());
        let (width, height) = (image.width() as f32, image.height() as f32);
        let miss = ((x1 + x2) / 2.0 * width - x).hypot((y1 + y2) / 2.0 * height - y);
        let (longest, drawn) = (((x2 - x1) * width).max((y2 - y1) * height), 18.0 * word.text.len() as f32);
        assert!(miss < 5.0 && (drawn..drawn + 36.0).contains(&longest), "{word:?}: {miss}, {longest}");
    }
    assert!(want.words.is_empty(), "{:?}", want.words);
}

#[test]
fn a_line_that_fills_a_long_image_is_read_in_pieces() {
    // 288 heights long: 3 pieces, each of 32 times "rg ".
    let letters = [[255, 0, 0], [0, 255, 0], [0, 0, 0]];
    let strip = RgbImage::from_fn(288 * 12, 12, |x, y| {
        Rgb(if y > 9 {
            [0; 3]
        } else if (2..10).contains(&(x % 12)) {
            letters[x as usize / 12 % 3]
        } else {
            [128; 3]
        })
    });
    let [line] = &toy().read(&strip).unwrap()[..] else { panic!("not one line") };
    assert_eq!(line.text, "rg ".repeat(96));
    for (index, word) in line.words.iter().enumerate() {
        assert!((word.bbox.unwrap()[0] * 288.0 - 3.0 * index as f32).abs() < 0.3, "{index}: {word:?}");
    }
}

#[test]
fn a_wide_image_may_still_have_several_lines() {
    let (image, mut wide) = (page().0, RgbImage::from_pixel(3000, 300, Rgb([255; 3])));
    imageops::replace(&mut wide, &image, 1000, 0);
    assert_eq!(texts(toy().read(&wide)), texts(toy().read(&image)));
}

#[test]
fn odd_sizes_give_no_lines_or_an_error() {
    let reader = toy();
    for (width, height) in [(0, 0), (1, 1), (60_000, 3), (4, 4), (4, 30), (4, 4096), (33, 31)] {
        for level in [128, 255] {
            assert!(texts(reader.read(&RgbImage::from_pixel(width, height, Rgb([level; 3])))).is_empty());
        }
    }
    assert_error(reader.read(&RgbImage::new(4097, 4)), &["4097 x 4", "1024 times"]);
}

#[test]
fn settings_change_what_is_read() {
    let (image, plain) = (page().0, OcrSettings { min_side: 0, ..OcrSettings::default() });
    let read = |settings| texts(load(fixture("model"), settings).unwrap().read(&image));
    assert_eq!(read(OcrSettings { classify: false, ..plain.clone() })[1], "g bgrr rg");
    assert_eq!(read(OcrSettings { bgr: true, ..plain.clone() })[0], "bgr rrb");
    assert_eq!(read(OcrSettings { min_confidence: 0.905, ..OcrSettings::default() }), ["rr bgbg br"]);
    assert_error(load(fixture("model"), OcrSettings { unclip: f64::NAN, ..plain }), &["unclip must be"]);
}

#[test]
fn a_dictionary_replaces_the_models_characters() {
    let dir = copy_of_toy();
    let with = |list: &str| {
        std::fs::write(dir.path().join("keys.txt"), list).unwrap();
        load(&dir, OcrSettings { dictionary: Some("keys.txt".into()), min_side: 0, ..OcrSettings::default() })
    };
    for list in ["红\n绿\n蓝", "\u{feff}红\r\n绿\r\n蓝\r\n\r\n"] {
        assert_eq!(texts(with(list).unwrap().read(&page().0))[0], "红绿蓝 蓝蓝红");
    }
    assert_eq!(with("r\ng\nb\n").unwrap().name(), toy().name());
    assert_ne!(with("x\ng\nb\n").unwrap().name(), toy().name());
    assert_error(with("r\ng\n"), &["keys.txt lists 2 characters", "5 classes"]);
}

#[test]
fn a_wrong_file_is_refused_when_the_model_loads() {
    let replaced = |name: &str, by: &str| {
        let dir = copy_of_toy();
        std::fs::copy(fixture(by), dir.path().join(name)).unwrap();
        load(&dir, OcrSettings::default())
    };
    assert_error(replaced("det.onnx", "page.png"), &["det.onnx", "detector", "no ONNX file"]);
    assert_error(replaced("det.onnx", "unsupported.onnx"), &["det.onnx", "Erf", "not supported"]);
    assert_error(replaced("det.onnx", "attention.onnx"), &["det.onnx", "[1, 2, 64, 2]"]);
    assert_error(replaced("cls.onnx", "model/rec.onnx"), &["cls.onnx", "classifier", "softmax"]);
    assert_error(replaced("rec.onnx", "model/det.onnx"), &["rec.onnx", "recognizer", "softmax"]);

    let (dir, plain) = (copy_of_toy(), OcrSettings::default());
    std::fs::rename(dir.path().join("cls.onnx"), dir.path().join("angle.onnx")).unwrap();
    assert_error(load(&dir, plain.clone()), &["none of cls.onnx", "setting `classifier`"]);
    let named = |name: &str| load(&dir, OcrSettings { classifier: Some(name.into()), ..plain.clone() });
    assert_eq!(named("angle.onnx").unwrap().name(), toy().name());
    assert_error(named("../angle.onnx"), &["leads outside"]);
    std::fs::File::create(dir.path().join("angle.onnx")).unwrap().set_len(1 << 27).unwrap();
    assert_error(named("angle.onnx"), &["angle.onnx", "limit of 64 MiB"]);
}

#[test]
#[ignore = "needs real data in SAL_DATA, and Python with rapidocr_onnxruntime"]
fn real_images_give_the_lines_of_rapidocr() {
    let data = PathBuf::from(std::env::var_os("SAL_DATA").expect("SAL_DATA names the data's folder"));
    let paths = [
        "photos/IIIT_text/img_000096.jpg",
        "photos/coco-text/COCO_train2014_000000103583.jpg",
        "photos/icdar/img_326.jpg",
        "photos/icdar/img_802.jpg",
        "photos/imageNet/n03595614_12604.JPEG",
        "scicap/figures/1001.0025v1-Figure2-1.png",
        "scicap/figures/1104.4544v1-Figure3-1.png",
    ]
    .map(|name| data.join(name));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/oracle/rapid.py");
    let output = Command::new("python3").arg(script).args(&paths).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let (models, want): (PathBuf, Vec<Vec<String>>) = serde_json::from_slice(&output.stdout).unwrap();

    let (reader, mut equal, mut all) = (load(models, OcrSettings::default()).unwrap(), 0, 0);
    for (path, want) in paths.iter().zip(want) {
        let mut got = texts(reader.read(&open_image(path).unwrap()));
        all += got.len().max(want.len());
        equal += want
            .iter()
            .filter_map(|line| Some(got.remove(got.iter().position(|text| text == line)?)))
            .count();
    }
    println!("{equal} of {all} lines equal RapidOCR's");
    assert!(all >= 30 && equal as f64 >= 0.95 * all as f64);
}
