//! Images to OCR words, objects and visual features.
//!
//! ```no_run
//! use sal_data::ModelFiles;
//! use sal_vision::{Detector, Extractor, OcrSettings, open_image};
//!
//! let backend = sal_kernels::Backend::new(&candle_core::Device::Cpu)?;
//! let detector = Detector::load(&ModelFiles::open(Detector::DEFAULT_MODEL)?, &backend)?;
//! let ocr = ModelFiles::open("models/pp-ocrv3")?;
//! let extractor = Extractor::new(&ocr, OcrSettings::default(), Some(detector), None)?;
//!
//! let found = extractor.extract(&open_image("photo.jpg")?)?;
//! println!("{} words and {} objects", found.words.len(), found.objects.len());
//! # Ok::<(), sal_vision::VisionError>(())
//! ```
//!
//! A [`Reader`] gives words, a [`Detector`] objects and region features, and a [`Vit`] patch features. Each
//! also works alone. The `hub` feature lets them load by Hugging Face id.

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
