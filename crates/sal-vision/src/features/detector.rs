//! Objects and region features, which stand in for those of SaL's Faster R-CNN.

use candle_core::Tensor;
use image::RgbImage;
use sal_data::{Matrix, ModelFiles, Word};
use sal_kernels::Backend;
use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, matrix};
use super::detr::Detr;
use super::processor::Processor;
use super::resnet::{ResNet, STRIDE};
use super::roi;
use crate::{Result, VisionError};

/// Which of the detector's guesses count as objects.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ObjectSettings {
    /// An object's label must have a higher probability than this. Default 0.5.
    pub threshold: f64,
    /// The most objects in an image; the likeliest are kept. Default 100.
    pub count: usize,
}

impl Default for ObjectSettings {
    fn default() -> Self {
        Self { threshold: 0.5, count: 100 }
    }
}

impl ObjectSettings {
    /// Refuses a value that is out of range.
    pub fn check(&self) -> Result<()> {
        if !(0.0..=1.0).contains(&self.threshold) {
            return Err(VisionError::Setting { name: "objects.threshold", rule: "from 0 to 1" });
        }
        Ok(())
    }
}

/// An image's objects, and the features of their boxes and of its words' boxes.
#[derive(Clone, Debug, PartialEq)]
pub struct Regions {
    /// Labels and boxes, the likeliest first.
    pub objects: Vec<Word>,
    /// `[objects, channels]`.
    pub object_features: Matrix,
    /// `[words, channels]`. A word with no box has zeros.
    pub word_features: Matrix,
}

/// DETR's own output, with a row for each of its queries.
#[derive(Clone, Debug, PartialEq)]
pub struct Queries {
    /// `[queries, labels + 1]`. The last class is "no object".
    pub logits: Matrix,
    /// `[queries, 4]`: centre x, centre y, width and height, as fractions of the image.
    pub boxes: Matrix,
}

/// DETR with a ResNet. A box's feature is the mean of RoIAlign on the ResNet's last stage.
///
/// ```no_run
/// use sal_vision::{Detector, open_image};
///
/// let backend = sal_kernels::Backend::new(&candle_core::Device::Cpu)?;
/// let detector = Detector::load(&sal_data::ModelFiles::open(Detector::DEFAULT_MODEL)?, &backend)?;
/// let regions = detector.regions(&open_image("street.jpg")?, &[])?;
/// assert_eq!(regions.object_features.width, 2048);
/// # Ok::<(), sal_vision::VisionError>(())
/// ```
pub struct Detector {
    backend: Backend,
    processor: Processor,
    resnet: ResNet,
    detr: Detr,
    settings: ObjectSettings,
    /// The id or folder, for errors.
    model: String,
    fingerprint: String,
    name: String,
}

impl Detector {
    /// The hub id of the usual model.
    pub const DEFAULT_MODEL: &str = "facebook/detr-resnet-50";

    /// Loads a `DetrForObjectDetection` checkpoint, with the default settings.
    pub fn load(files: &ModelFiles, backend: &Backend) -> Result<Self> {
        let mut checkpoint = Checkpoint::open(files, "detr", backend)?;
        let (backend, processor) = (checkpoint.backend.clone(), checkpoint.processor(Processor::DETR)?);
        let resnet = ResNet::load(&mut checkpoint, "model.backbone.conv_encoder.model")?;
        let detr = Detr::load(&mut checkpoint, resnet.channels)?;
        let (model, fingerprint) = (files.name().into(), checkpoint.finish()?);
        let settings = ObjectSettings::default();
        Self { backend, processor, resnet, detr, settings, model, fingerprint, name: String::new() }
            .with_settings(settings)
    }

    /// The same model, choosing its objects otherwise.
    pub fn with_settings(self, settings: ObjectSettings) -> Result<Self> {
        settings.check()?;
        let ObjectSettings { threshold, count } = settings;
        let name = format!("detr-{} (threshold {threshold}, count {count})", self.fingerprint);
        Ok(Self { settings, name, ..self })
    }

    /// Identifies the weights by their content, and the settings.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of each class of [`Queries::logits`] but the last.
    pub fn labels(&self) -> &[String] {
        &self.detr.labels
    }

    /// Finds the objects in `image`, and the features of their boxes and of those of `words`.
    ///
    /// # Errors
    /// The image has no pixels, or a word's box is not as [`Word::bbox`] describes.
    pub fn regions(&self, image: &RgbImage, words: &[Word]) -> Result<Regions> {
        let span = |from: f32, to: f32| 0.0 <= from && from <= to && to <= 1.0;
        for Word { text, bbox } in words {
            if let Some(bbox) = bbox.filter(|&[x1, y1, x2, y2]| !(span(x1, x2) && span(y1, y2))) {
                return Err(VisionError::WordBox { word: text.clone(), bbox });
            }
        }
        self.backend.run(|| {
            let pixels = self.processor.pixels(image, self.backend.device())?;
            let (map, queries) = self.forward(&pixels)?;
            let objects = self.objects(&queries);
            Ok(Regions {
                object_features: self.features(&pixels, &map, &objects)?,
                word_features: self.features(&pixels, &map, words)?,
                objects,
            })
        })
    }

    /// Every query's logits and box, before any is chosen.
    pub fn queries(&self, image: &RgbImage) -> Result<Queries> {
        self.backend.run(|| Ok(self.forward(&self.processor.pixels(image, self.backend.device())?)?.1))
    }

    /// Returns the ResNet's last stage too.
    fn forward(&self, pixels: &Tensor) -> Result<(Tensor, Queries)> {
        let map = self.resnet.forward(&self.backend, pixels)?;
        let (logits, boxes) = self.detr.forward(&self.backend, &map)?;
        Ok((map, Queries { logits: matrix(&self.model, &logits)?, boxes: matrix(&self.model, &boxes)? }))
    }

    fn objects(&self, Queries { logits, boxes }: &Queries) -> Vec<Word> {
        let mut found = Vec::new();
        for (logits, &[x, y, width, height]) in
            logits.values.chunks(logits.width).zip(boxes.values.as_chunks().0)
        {
            let best = logits.iter().zip(self.labels()).max_by(|a, b| a.0.total_cmp(b.0));
            let Some((best, label)) = best else { continue };
            let probability = logits.iter().map(|logit| f64::from(logit - best).exp()).sum::<f64>().recip();
            if probability > self.settings.threshold {
                let corners = [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0];
                let bbox = Some(corners.map(|fraction| fraction.clamp(0.0, 1.0)));
                found.push((probability, Word { text: label.clone(), bbox }));
            }
        }
        found.sort_by(|a, b| b.0.total_cmp(&a.0));
        found.into_iter().take(self.settings.count).map(|(_, object)| object).collect()
    }

    fn features(&self, pixels: &Tensor, map: &Tensor, words: &[Word]) -> Result<Matrix> {
        if words.is_empty() {
            return Ok(Matrix { rows: 0, width: self.resnet.channels, values: Vec::new() });
        }
        let (_, height, width, _) = pixels.dims4()?;
        let [across, down] = [width, height].map(|side| side as f32 / STRIDE as f32);
        let in_cells = |[x1, y1, x2, y2]: [f32; 4]| [x1 * across, y1 * down, x2 * across, y2 * down];
        let boxes: Vec<_> = words.iter().map(|word| word.bbox.map(in_cells)).collect();
        matrix(&self.model, &roi::average(&self.backend, map, &boxes)?)
    }
}
