//! Geometry and pixels against the values of OpenCV, Clipper and RapidOCR, from tests/oracle/ppocr.py.

use image::DynamicImage;
use serde::Deserialize;

use super::blobs::Map;
use super::geometry::{Quad, smallest_rectangle};
use super::pixels::{Encoding, crop};
use super::{OcrSettings, Strip, detect};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/ocr");

#[derive(Deserialize)]
struct Oracle {
    rectangles: Vec<Quad>,
    boxes: Vec<Quad>,
    resized: Vec<([usize; 2], Vec<u8>)>,
    quad: Quad,
    cropped: Vec<u8>,
}

fn oracle() -> Oracle {
    sal_data::read_json(format!("{FIXTURES}/geometry.json")).unwrap()
}

fn picture(name: &str) -> DynamicImage {
    image::open(format!("{FIXTURES}/{name}")).unwrap()
}

fn map() -> Map {
    let picture = picture("map.png").into_luma8();
    let values = picture.iter().map(|&level| f32::from(level) / 255.0).collect();
    Map { width: picture.width() as usize, height: picture.height() as usize, values }
}

fn sorted(mut quads: Vec<Quad>) -> Vec<Quad> {
    quads.sort_by(|a, b| a.partial_cmp(b).unwrap());
    quads
}

#[test]
fn rectangles_equal_those_of_opencv_to_the_bit() {
    let got = map().blobs(0.3).into_iter().map(|blob| smallest_rectangle(blob).unwrap().0);
    assert_eq!(sorted(got.collect()), sorted(oracle().rectangles));
    assert!(smallest_rectangle(vec![[1, 1], [5, 3], [3, 2], [1, 1]]).is_none());
}

#[test]
fn boxes_equal_those_of_rapidocr() {
    let got = detect::boxes(&map(), [997, 701], &OcrSettings::default());
    assert_eq!(sorted(got), sorted(oracle().boxes));
}

#[test]
fn resizing_equals_that_of_opencv() {
    let image = picture("noise.png").into_rgb8();
    for (size @ [width, _], want) in oracle().resized {
        for bgr in [false, true] {
            let input =
                Encoding::new([0.0; 3], [1.0 / 255.0; 3], bgr).input(&image, size, width + 2).unwrap();
            let values = |from, count| input.narrow(2, from, count)?.flatten_all()?.to_vec1::<f32>();
            let mut got: Vec<u8> =
                values(0, width).unwrap().iter().map(|level| level.round() as u8).collect();
            got.chunks_mut(3).filter(|_| bgr).for_each(<[u8]>::reverse);
            assert_eq!(got, want, "{size:?}");
            assert!(values(width, 2).unwrap().iter().all(|&padding| padding == 0.0));
        }
    }
}

#[test]
fn cropping_equals_that_of_opencv() {
    let Oracle { quad, cropped, .. } = oracle();
    assert_eq!(crop(&picture("noise.png").into_rgb8(), quad, Strip::new(quad).size).into_raw(), cropped);
}

#[test]
fn the_detectors_input_is_enlarged_but_bounded() {
    let size = |image| detect::input_size(image, &OcrSettings::default());
    // The first three are RapidOCR's.
    assert_eq!([[500, 375], [1280, 720], [1224, 1632]].map(size), [[992, 736], [1312, 736], [1216, 1632]]);
    assert_eq!([[16_000, 12_000], [4, 4096]].map(size), [[2304, 1728], [64, 64_000]]);
}
