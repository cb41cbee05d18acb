//! All the models together: an image, or a folder of them, to what SaL reads.

use std::path::Path;

use image::RgbImage;
use sal_data::{Extracted, Extraction, Extractors, ImageFolder, ModelFiles, Word};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{Detector, OcrSettings, Reader, Result, VisionError, Vit, open_image};

/// An OCR reader and, optionally, the models for visual features.
pub struct Extractor {
    reader: Reader,
    /// The reader's name, and its settings that are not the defaults.
    ocr: String,
    detector: Option<Detector>,
    vit: Option<Vit>,
}

/// What became of one image of a folder.
#[derive(Debug)]
pub enum Outcome {
    /// Its results were written.
    Extracted,
    /// An earlier run had written them.
    Kept,
    /// Nothing was written, so the next run tries it again. The error names the file.
    Failed(VisionError),
}

impl Extractor {
    /// Loads the [`Reader`] in `ocr`. A `detector` adds objects and region features, and a `vit` patches.
    pub fn new(
        ocr: &ModelFiles,
        settings: OcrSettings,
        detector: Option<Detector>,
        vit: Option<Vit>,
    ) -> Result<Self> {
        let (values, defaults) = (json!(settings), json!(OcrSettings::default()));
        let reader = Reader::load(ocr, settings)?;
        // The settings that are text name files, whose content the reader's name covers.
        let changed = values.as_object().into_iter().flatten();
        let changed = changed.filter(|&(key, value)| !value.is_string() && *value != defaults[key]);
        let changed: Vec<String> = changed.map(|(key, value)| format!("{key} {value}")).collect();
        let ocr = match changed.is_empty() {
            true => reader.name().into(),
            false => format!("{} ({})", reader.name(), changed.join(", ")),
        };
        Ok(Self { reader, ocr, detector, vit })
    }

    /// The models' names, which identify their weights by content, and their settings.
    pub fn extractors(&self) -> Extractors {
        Extractors {
            ocr: self.ocr.clone(),
            regions: self.detector.as_ref().map(|detector| detector.name().into()),
            patches: self.vit.as_ref().map(|vit| vit.name().into()),
        }
    }

    /// Runs every model on one image.
    pub fn extract(&self, image: &RgbImage) -> Result<Extracted> {
        let words: Vec<Word> = self.reader.read(image)?.into_iter().flat_map(|line| line.words).collect();
        let regions = self.detector.as_ref().map(|detector| detector.regions(image, &words)).transpose()?;
        let (objects, object_features, ocr_features) = match regions {
            Some(regions) => (regions.objects, Some(regions.object_features), Some(regions.word_features)),
            None => Default::default(),
        };
        let patches = self.vit.as_ref().map(|vit| vit.patches(image)).transpose()?;
        let (width, height) = image.dimensions();
        Ok(Extracted { width, height, words, objects, ocr_features, object_features, patches })
    }

    /// Writes the results for each of `images` that the folder `out` lacks, and calls `report` after each.
    ///
    /// An image's results are written whole or not at all, so a run can be stopped at any time.
    ///
    /// # Errors
    /// `out` was made with other models or cannot be written, or a model fails. An image that cannot be read
    /// does not stop the rest: it is reported as [`Outcome::Failed`].
    pub fn extract_folder(
        &self,
        images: &ImageFolder,
        out: impl AsRef<Path>,
        mut report: impl FnMut(Outcome),
    ) -> Result<()> {
        let extraction = Extraction::open(out.as_ref(), &self.extractors())?;
        for (id, path) in images.iter() {
            if extraction.has(id) {
                report(Outcome::Kept);
                continue;
            }
            let named = |source| VisionError::Extract { path: path.into(), source: Box::new(source) };
            match open_image(path).map(|image| self.extract(&image)) {
                Ok(Ok(extracted)) => {
                    extraction.write(id, &extracted)?;
                    report(Outcome::Extracted);
                }
                // These would come again for every image.
                Ok(Err(error @ (VisionError::Model { .. } | VisionError::Tensor(_)))) => {
                    return Err(named(error));
                }
                Ok(Err(error)) => report(Outcome::Failed(named(error))),
                Err(error) => report(Outcome::Failed(error)),
            }
        }
        Ok(())
    }
}

/// What an extractor's name says of its weights: the first 48 bits of their hash, in hex.
pub(crate) fn fingerprint(hash: Sha256) -> String {
    hash.finalize()[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
