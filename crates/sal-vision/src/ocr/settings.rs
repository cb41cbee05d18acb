//! What can be chosen about OCR.

use serde::{Deserialize, Serialize};

use crate::{Result, VisionError};

/// The defaults are RapidOCR's, except that it has no `max_pixels`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OcrSettings {
    /// The detector's file within the model, if it has none of the usual names.
    pub detector: Option<String>,
    /// Likewise the angle classifier's.
    pub classifier: Option<String>,
    /// Likewise the recogniser's.
    pub recognizer: Option<String>,
    /// A file within the model that has one character a line. It wins over the recogniser's own list.
    pub dictionary: Option<String>,
    /// Whether to look for lines that are upside down. Default true; if false, no classifier is needed.
    pub classify: bool,
    /// Whether the networks get blue first, as from PaddleOCR. Default false, as from RapidOCR given a file.
    pub bgr: bool,
    /// For detection, an image is enlarged until its shorter side has this many pixels. Default 736.
    pub min_side: u32,
    /// For detection, an image is kept to about this many pixels, which bounds memory. Default 4 million.
    pub max_pixels: u32,
    /// The probability above which a pixel is text. Default 0.3.
    pub pixel_threshold: f64,
    /// The least mean probability in a line's box. Default 0.5.
    pub box_threshold: f64,
    /// How far a box is grown, as a multiple of its area over its perimeter. Default 1.6.
    pub unclip: f64,
    /// The probability above which a line is taken to be upside down. Default 0.9.
    pub flip_threshold: f64,
    /// The least [`Line::confidence`](super::Line::confidence) that is kept. Default 0.5.
    pub min_confidence: f64,
}

impl Default for OcrSettings {
    fn default() -> Self {
        Self {
            detector: None,
            classifier: None,
            recognizer: None,
            dictionary: None,
            classify: true,
            bgr: false,
            min_side: 736,
            max_pixels: 4_000_000,
            pixel_threshold: 0.3,
            box_threshold: 0.5,
            unclip: 1.6,
            flip_threshold: 0.9,
            min_confidence: 0.5,
        }
    }
}

impl OcrSettings {
    /// Refuses a value outside its range.
    pub fn check(&self) -> Result<()> {
        let probability = |name, value: f64| (name, (0.0..=1.0).contains(&value), "from 0 to 1");
        let rules = [
            ("max_pixels", (1024..=64_000_000).contains(&self.max_pixels), "from 1024 to 64000000"),
            ("unclip", (0.1..=10.0).contains(&self.unclip), "from 0.1 to 10"),
            probability("pixel_threshold", self.pixel_threshold),
            probability("box_threshold", self.box_threshold),
            probability("flip_threshold", self.flip_threshold),
            probability("min_confidence", self.min_confidence),
        ];
        match rules.into_iter().find(|(_, kept, _)| !kept) {
            Some((name, _, rule)) => Err(VisionError::Setting { name, rule }),
            None => Ok(()),
        }
    }
}
