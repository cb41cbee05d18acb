#![doc = include_str!("../README.md")]

mod error;
mod extractor;
mod features;
mod ocr;
mod onnx;
mod open;

pub use error::{Result, VisionError};
pub use extractor::{Extractor, Outcome};
pub use features::{Detector, ObjectSettings, Queries, Regions, Vit};
pub use image::RgbImage;
pub use ocr::{Line, OcrError, OcrSettings, Reader};
pub use open::{MAX_IMAGE_BYTES, MAX_PIXELS, MAX_SIDE, open_image};
