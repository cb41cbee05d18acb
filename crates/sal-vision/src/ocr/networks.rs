//! Finds PP-OCR's three networks and its characters, and holds each network to the shapes of its role.

use std::path::PathBuf;

use candle_core::{DType, Device, Tensor};
use sal_data::{ModelFiles, read_at_most, read_text};
use sal_kernels::Backend;
use sal_kernels::top_k::{Choice, top_k};
use sha2::{Digest, Sha256};

use super::blobs::Map;
use super::detect::STRIDE;
use super::{CLASSIFIER_WIDTH, LINE_HEIGHT, OcrError, OcrSettings};
use crate::Result;
use crate::error::Cause;
use crate::onnx::{MAX_BYTES, Network};

/// A file's setting, and its usual names in order of preference.
type Role = (&'static str, &'static [&'static str]);

const DETECTOR: Role = (
    "detector",
    &[
        "det.onnx",
        "ch_PP-OCRv3_det_infer.onnx",
        "en_PP-OCRv3_det_infer.onnx",
        "PP-OCRv3/ch_PP-OCRv3_det_infer.onnx",
    ],
);
const CLASSIFIER: Role = (
    "classifier",
    &["cls.onnx", "ch_ppocr_mobile_v2.0_cls_infer.onnx", "PP-OCRv1/ch_ppocr_mobile_v2.0_cls_infer.onnx"],
);
const RECOGNIZER: Role = (
    "recognizer",
    &[
        "rec.onnx",
        "ch_PP-OCRv3_rec_infer.onnx",
        "en_PP-OCRv3_rec_infer.onnx",
        "PP-OCRv3/ch_PP-OCRv3_rec_infer.onnx",
    ],
);
const DICTIONARY: Role = ("dictionary", &["dict.txt", "ppocr_keys_v1.txt", "en_dict.txt"]);

fn find(files: &ModelFiles, chosen: Option<&str>, (setting, names): Role) -> Result<PathBuf> {
    if let Some(name) = chosen {
        return Ok(files.file(name)?);
    }
    match names.iter().find_map(|name| files.optional(name).transpose()) {
        Some(path) => Ok(path?),
        None => Err(OcrError::MissingFile { model: files.name().to_owned(), setting, names }.into()),
    }
}

/// A network, and what its errors name.
#[derive(Debug)]
struct Stage {
    path: PathBuf,
    role: &'static str,
    network: Network,
}

impl Stage {
    /// With `rank`, the network gives the logits of its last softmax, which has that many axes.
    fn load(path: PathBuf, (role, _): Role, rank: Option<i64>, digest: &mut Sha256) -> Result<Self> {
        let network = match read_at_most(&path, MAX_BYTES)? {
            None => Err(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20).into()),
            Some(bytes) => {
                digest.update(&bytes);
                Network::parse(bytes)
                    .and_then(|network| rank.into_iter().try_fold(network, Network::into_logits))
            }
        };
        match network {
            Ok(network) => Ok(Self { path, role, network }),
            Err(source) => Err(OcrError::Network { path, role, source }.into()),
        }
    }

    fn run<T>(&self, input: Tensor, read: impl FnOnce(Tensor) -> std::result::Result<T, Cause>) -> Result<T> {
        let failed = |source| OcrError::Network { path: self.path.clone(), role: self.role, source }.into();
        self.network.run(input).and_then(read).map_err(failed)
    }
}

fn unexpected<T>(output: &Tensor, expected: &str) -> std::result::Result<T, Cause> {
    Err(format!("its output has shape {:?}, not {expected}", output.dims()).into())
}

/// Each row's likeliest class.
fn likeliest(logits: &Tensor) -> std::result::Result<Vec<Choice>, Cause> {
    Ok(top_k(&Backend::new(&Device::Cpu)?, &logits.contiguous()?, 1)?.concat())
}

/// Every input is `[1, height, width, 3]`.
#[derive(Debug)]
pub(super) struct Networks {
    detector: Stage,
    classifier: Option<Stage>,
    recognizer: Stage,
    /// The text of each of the recogniser's classes.
    pub classes: Vec<String>,
    /// Of the files' contents and the characters.
    pub fingerprint: String,
}

impl Networks {
    pub fn load(files: &ModelFiles, settings: &OcrSettings) -> Result<Self> {
        let mut digest = Sha256::new();
        let mut stage = |chosen: &Option<String>, role, rank| {
            Stage::load(find(files, chosen.as_deref(), role)?, role, rank, &mut digest)
        };
        let detector = stage(&settings.detector, DETECTOR, None)?;
        let classifier =
            settings.classify.then(|| stage(&settings.classifier, CLASSIFIER, Some(2))).transpose()?;
        let recognizer = stage(&settings.recognizer, RECOGNIZER, Some(3))?;

        // Each network runs once now, so that a wrong file is refused before any image is read.
        let blank = |height, width| Tensor::zeros((1, height, width, 3), DType::F32, &Device::Cpu);
        let count = recognizer.run(blank(LINE_HEIGHT, LINE_HEIGHT)?, |logits| Ok(logits.dims3()?.2))?;
        let (path, list) = match (settings.dictionary.as_deref(), recognizer.network.metadata("character")) {
            (None, Some(list)) => (recognizer.path.clone(), list.to_owned()),
            (chosen, _) => {
                let path = find(files, chosen, DICTIONARY)?;
                let list = read_text(&path)?;
                (path, list)
            }
        };
        let characters = list.split(['\r', '\n']).filter(|line| !line.is_empty());
        let listed = characters.clone().count();
        if listed + 2 != count {
            return Err(OcrError::Dictionary { path, characters: listed, classes: count }.into());
        }
        let classes: Vec<String> =
            [""].into_iter().chain(characters).chain([" "]).map(str::to_owned).collect();
        digest.update(classes.join("\n"));
        let fingerprint = crate::extractor::fingerprint(digest);

        let networks = Self { detector, classifier, recognizer, classes, fingerprint };
        networks.map(blank(STRIDE, STRIDE)?)?;
        networks.upside_down(|| blank(LINE_HEIGHT, CLASSIFIER_WIDTH))?;
        Ok(networks)
    }

    pub fn map(&self, input: Tensor) -> Result<Map> {
        let (_, height, width, _) = input.dims4()?;
        self.detector.run(input, |map| {
            if map.dims() != [1, 1, height, width] {
                return unexpected(&map, "one value for each pixel");
            }
            let values: Vec<f32> = map.flatten_all()?.to_vec1()?;
            if !values.iter().fold(true, |all, value| all & (0.0..=1.0).contains(value)) {
                return Err("its output is not a probability everywhere".into());
            }
            Ok(Map { width, height, values })
        })
    }

    /// How likely a line is to be upside down: zero, if there is no classifier to ask.
    pub fn upside_down(&self, input: impl FnOnce() -> candle_core::Result<Tensor>) -> Result<f64> {
        let Some(classifier) = &self.classifier else { return Ok(0.0) };
        classifier.run(input()?, |logits| {
            if logits.dims() != [1, 2] {
                return unexpected(&logits, "one value for each of two angles");
            }
            let Choice { token, log_prob } = likeliest(&logits)?[0];
            Ok(f64::from(if token == 1 { log_prob.exp() } else { 1.0 - log_prob.exp() }))
        })
    }

    /// The likeliest class at each step along a line.
    pub fn steps(&self, input: Tensor) -> Result<Vec<Choice>> {
        self.recognizer.run(input, |logits| match *logits.dims() {
            [1, _, classes] if classes == self.classes.len() => likeliest(&logits.squeeze(0)?),
            _ => unexpected(&logits, "one value for each step and class"),
        })
    }
}
