//! What identifies a checkpoint, and which ones are refused.

use std::collections::HashMap;
use std::fs;

use candle_core::{Device, Tensor, safetensors};
use image::RgbImage;
use sal_data::{ModelFiles, read_json};
use sal_vision::{Detector, ObjectSettings, Result, Vit};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{assert_refused, cpu, tiny};

const CONFIG: &str = "config.json";
const PROCESSOR: &str = "preprocessor_config.json";
const WEIGHTS: &str = "model.safetensors";

/// A copy of a tiny model, to change.
struct Draft(TempDir);

impl Draft {
    fn of(model: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for file in [CONFIG, PROCESSOR, WEIGHTS] {
            fs::copy(tiny(model).file(file).unwrap(), dir.path().join(file)).unwrap();
        }
        Self(dir)
    }

    fn set(self, file: &str, field: &str, value: Value) -> Self {
        let path = self.0.path().join(file);
        let mut config: Value = read_json(&path).unwrap();
        config[field] = value;
        fs::write(path, config.to_string()).unwrap();
        self
    }

    fn weights(self, change: impl Fn(String, Tensor) -> Option<(String, Tensor)>) -> Self {
        let path = self.0.path().join(WEIGHTS);
        let tensors = safetensors::load(&path, &Device::Cpu).unwrap().into_iter();
        let changed: HashMap<_, _> = tensors.filter_map(|(name, tensor)| change(name, tensor)).collect();
        safetensors::save(&changed, path).unwrap();
        self
    }

    fn shifted(self, weight: &str, by: f64) -> Self {
        self.weights(|name, tensor| {
            Some((name.clone(), if name == weight { (tensor + by).unwrap() } else { tensor }))
        })
    }

    fn detector(self) -> Result<Detector> {
        Detector::load(&ModelFiles::open_dir(self.0.path())?, &cpu())
    }

    fn vit(self) -> Result<Vit> {
        Vit::load(&ModelFiles::open_dir(self.0.path())?, &cpu())
    }
}

#[test]
fn a_name_changes_exactly_when_the_results_may() {
    let original = Detector::load(&tiny("detr"), &cpu()).unwrap();
    let same = |draft: Draft| draft.detector().unwrap().name() == original.name();
    let detr = || Draft::of("detr");
    assert!(same(detr().set(CONFIG, "dropout", json!(0.3))));
    assert!(same(detr().set(PROCESSOR, "size", json!(150)).set(PROCESSOR, "max_size", json!(260))));
    assert!(!same(detr().shifted("model.decoder.layers.1.fc2.weight", 1e-6)));
    assert!(!same(detr().set(CONFIG, "encoder_attention_heads", json!(4))));
    assert!(!same(detr().set(PROCESSOR, "do_normalize", json!(false))));
    let fewer = detr().detector().unwrap().with_settings(ObjectSettings { count: 3, ..Default::default() });
    assert_ne!(fewer.unwrap().name(), original.name());
}

/// Trained models record these names, so a release that changed them would refuse its users' features.
#[test]
fn names_stay_the_same_between_releases() {
    let (detector, vit) = (Draft::of("detr").detector().unwrap(), Draft::of("vit").vit().unwrap());
    assert_eq!(detector.name(), "detr-7f94c8161d6e (threshold 0.5, count 100)");
    assert_eq!(vit.name(), "vit-f21d9222c904");
}

#[test]
fn a_classifiers_vit_is_the_same_model() {
    let plain = Vit::load(&tiny("vit"), &cpu()).unwrap();
    let draft = Draft::of("vit").weights(|name, tensor| Some((format!("vit.{name}"), tensor)));
    let inside = draft.set(PROCESSOR, "size", json!(20)).vit().unwrap();
    let image = RgbImage::new(3, 3);
    assert_eq!(
        (inside.name(), inside.patches(&image).unwrap()),
        (plain.name(), plain.patches(&image).unwrap())
    );
}

#[test]
fn a_checkpoint_that_would_compute_something_else_is_refused() {
    assert_refused(Draft::of("vit").detector(), &["model_type \"vit\"", "\"detr\" is needed"]);
    assert_refused(Draft::of("detr").vit(), &["model_type \"detr\"", "\"vit\" is needed"]);
    for (file, field, value, problem) in [
        (CONFIG, "dilation", json!(true), "dilation"),
        (CONFIG, "backbone_config", json!({"output_stride": 16}), "dilation"),
        (CONFIG, "position_embedding_type", json!("learned"), "position_embedding_type"),
        (CONFIG, "auxiliary_loss", json!(true), "auxiliary_loss"),
        (CONFIG, "activation_function", json!("mish"), "mish"),
        (CONFIG, "id2label", json!({"1": "a"}), "id2label"),
        (
            CONFIG,
            "id2label",
            json!({"0": "a"}),
            "class_labels_classifier.weight of shape [13, 16], not [2, 16]",
        ),
        (CONFIG, "encoder_attention_heads", json!(0), "0 heads"),
        (CONFIG, "encoder_layers", json!(u64::MAX), "no weight model.encoder.layers.2"),
        (CONFIG, "d_model", json!(1u64 << 40), "of shape"),
        (PROCESSOR, "resample", json!(3), "bilinear"),
        (PROCESSOR, "do_resize", json!(false), "bilinear"),
        (PROCESSOR, "size", json!(100_000), "from 1 to 4096"),
        (PROCESSOR, "size", json!({"max_width": 5}), "at size"),
        (PROCESSOR, "image_std", json!([1, 0, 1]), "image_std"),
    ] {
        assert_refused(Draft::of("detr").set(file, field, value).detector(), &[problem]);
    }
    assert_refused(Draft::of("vit").set(PROCESSOR, "size", json!(24)).vit(), &["image_size 20"]);
    assert_refused(Draft::of("vit").set(CONFIG, "patch_size", json!(0)).vit(), &["patch_size 0"]);
    let gap = Draft::of("detr")
        .weights(|name, tensor| (!name.ends_with("layer3.0.bn2.bias")).then_some((name, tensor)));
    assert_refused(gap.detector(), &["no weight", "layer3.0.bn2.bias"]);
}

#[test]
fn weights_that_are_not_finite_give_no_features() {
    let vit = Draft::of("vit").shifted("layernorm.bias", f64::NAN).vit();
    assert_refused(vit.and_then(|vit| vit.patches(&RgbImage::new(3, 3))), &["not finite"]);
}
