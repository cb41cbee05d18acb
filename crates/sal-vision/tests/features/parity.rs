//! From a PNG to logits, boxes, objects and features.

use std::collections::BTreeMap;

use candle_core::{Device, Tensor, safetensors};
use image::RgbImage;
use sal_data::{Matrix, ModelFiles, Word, read_json};
use sal_kernels::Backend;
use sal_kernels::verify::relative_error;
use sal_vision::{Detector, MAX_SIDE, ObjectSettings, Vit, open_image};

use crate::{assert_refused, cpu, fixture, tiny};

const TOLERANCE: f64 = 1e-3;

/// See tests/oracle/detr_vit.py.
#[derive(serde::Deserialize)]
struct Expected {
    settings: ObjectSettings,
    words: Vec<[f32; 4]>,
    /// One patch in this many is stored.
    patch_step: usize,
    /// The objects in each image.
    labels: BTreeMap<String, Vec<String>>,
}

fn word(bbox: Option<[f32; 4]>) -> Word {
    Word { text: "stop".into(), bbox }
}

fn every(step: usize, matrix: &Matrix) -> Tensor {
    let rows: Vec<&[f32]> = matrix.values.chunks(matrix.width).step_by(step).collect();
    Tensor::from_vec(rows.concat(), (matrix.rows.div_ceil(step), matrix.width), &Device::Cpu).unwrap()
}

fn compare(oracle: &str, [detr, vit]: [ModelFiles; 2], backend: &Backend) {
    let want: Expected = read_json(fixture(&format!("{oracle}.json"))).unwrap();
    let tensors = safetensors::load(fixture(&format!("{oracle}.safetensors")), &Device::Cpu).unwrap();
    let detector = Detector::load(&detr, backend).unwrap().with_settings(want.settings).unwrap();
    let vit = Vit::load(&vit, backend).unwrap();
    let words: Vec<Word> = want.words.iter().map(|&bbox| word(Some(bbox))).collect();
    assert!(!want.labels.is_empty());
    for (file, labels) in &want.labels {
        let image = open_image(fixture(file)).unwrap();
        let (queries, regions) =
            (detector.queries(&image).unwrap(), detector.regions(&image, &words).unwrap());
        assert!(
            regions.objects.iter().map(|object| &object.text).eq(labels),
            "{file}: {:?}",
            regions.objects
        );
        let values = regions.objects.iter().flat_map(|object| object.bbox.unwrap()).collect();
        for (kind, got) in [
            ("logits", every(1, &queries.logits)),
            ("boxes", every(1, &queries.boxes)),
            ("object boxes", every(1, &Matrix { rows: labels.len(), width: 4, values })),
            ("object features", every(1, &regions.object_features)),
            ("word features", every(1, &regions.word_features)),
            ("patches", every(want.patch_step, &vit.patches(&image).unwrap())),
        ] {
            let error = relative_error(&got, &tensors[&format!("{file} {kind}")]).unwrap();
            println!("{oracle}, {file}, on {backend}: {kind} {error:.1e}");
            assert!(error <= TOLERANCE, "{file} on {backend}: {kind} have relative error {error:.1e}");
        }
    }
}

#[test]
fn tiny_models_equal_pytorch() {
    for backend in [cpu(), Backend::reference(&Device::Cpu)] {
        compare("tiny", ["detr", "vit"].map(tiny), &backend);
    }
}

#[test]
#[ignore = "needs the hub"]
fn pretrained_models_equal_pytorch() {
    let files = [Detector::DEFAULT_MODEL, Vit::DEFAULT_MODEL].map(|id| ModelFiles::open(id).unwrap());
    compare("pretrained", files, &cpu());
}

#[test]
fn a_words_feature_depends_on_its_box_alone() {
    let (detector, image) =
        (Detector::load(&tiny("detr"), &cpu()).unwrap(), open_image(fixture("scene.png")));
    let features = |words: &[Word]| detector.regions(image.as_ref().unwrap(), words).unwrap().word_features;
    let boxed = word(Some([0.2, 0.1, 0.5, 0.3]));
    let alone = features(std::slice::from_ref(&boxed));
    let among = features(&[word(Some([0.0, 0.0, 1.0, 1.0])), word(None), boxed]);
    assert_eq!(among.values[alone.width..], [vec![0.0; alone.width], alone.values].concat());
    assert_eq!(features(&[]), Matrix { rows: 0, width: alone.width, values: Vec::new() });
}

#[test]
fn boxes_and_settings_out_of_range_are_refused() {
    let (detector, image) = (Detector::load(&tiny("detr"), &cpu()).unwrap(), RgbImage::new(4, 4));
    for bbox in [[10.0, 10.0, 50.0, 20.0], [0.5, 0.0, 0.4, 1.0], [0.0, f32::NAN, 1.0, 1.0]] {
        assert_refused(detector.regions(&image, &[word(Some(bbox))]), &["\"stop\"", "fractions"]);
    }
    let percent = ObjectSettings { threshold: 50.0, ..Default::default() };
    assert_refused(detector.with_settings(percent), &["objects.threshold", "from 0 to 1"]);
}

#[test]
fn an_image_may_have_no_objects() {
    let certain = ObjectSettings { threshold: 1.0, ..Default::default() };
    let detector = Detector::load(&tiny("detr"), &cpu()).unwrap().with_settings(certain).unwrap();
    let regions = detector.regions(&RgbImage::new(4, 4), &[]).unwrap();
    assert_eq!(
        (regions.objects.len(), regions.object_features.rows, regions.object_features.width),
        (0, 0, 24)
    );
}

#[test]
fn any_shape_with_a_pixel_gives_features() {
    let (detector, vit) =
        (Detector::load(&tiny("detr"), &cpu()).unwrap(), Vit::load(&tiny("vit"), &cpu()).unwrap());
    let words = [word(Some([0.0, 0.0, 1.0, 1.0]))];
    for (width, height) in [(1, 1), (1, MAX_SIDE), (MAX_SIDE, 1), (500, 1)] {
        let image = RgbImage::new(width, height);
        assert!(
            detector.regions(&image, &words).unwrap().word_features.values.iter().any(|&value| value > 0.0)
        );
        assert_eq!(vit.patches(&image).unwrap().rows, 25);
    }
    assert_refused(detector.regions(&RgbImage::new(0, 5), &words), &["no pixels"]);
    assert_refused(vit.patches(&RgbImage::new(5, 0)), &["no pixels"]);
}
