//! Images to OCR words, objects and visual features.

mod error;
mod ocr;
mod onnx;
mod open;

pub use error::{Result, VisionError};
pub use image::RgbImage;
pub use ocr::{Line, OcrError, OcrSettings, Reader};
pub use open::{MAX_IMAGE_BYTES, MAX_PIXELS, MAX_SIDE, open_image};
