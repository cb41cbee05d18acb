//! The crate's one error type.

use std::path::PathBuf;

use crate::{MAX_IMAGE_BYTES, MAX_PIXELS, MAX_SIDE};

/// A result whose error is a [`VisionError`].
pub type Result<T> = std::result::Result<T, VisionError>;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What is wrong with an image, a model or a setting. A cause from another library is in `source`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum VisionError {
    #[error(transparent)]
    Data(#[from] sal_data::DataError),
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
    #[error(transparent)]
    Weights(#[from] sal_seq2seq::Error),
    #[error(transparent)]
    Ocr(#[from] crate::OcrError),

    #[error("{path} is not a JPEG, PNG, WebP, TIFF, GIF or BMP image")]
    NotAnImage { path: PathBuf },
    #[error("{path}: cannot decode the image")]
    Decode { path: PathBuf, source: Cause },
    #[error("{path} is larger than the limit of {} GiB for an image", MAX_IMAGE_BYTES >> 30)]
    FileTooLarge { path: PathBuf },
    #[error(
        "{path} is {width} x {height} pixels; an image may have 1 to {MAX_SIDE} on a side, and {} million in all",
        MAX_PIXELS / 1_000_000
    )]
    ImageSize { path: PathBuf, width: u32, height: u32 },
    #[error("{path}: cannot process the image")]
    Extract { path: PathBuf, source: Box<VisionError> },

    /// `problem` goes on from the model's name, as in "has no tensor x".
    #[error("model {model:?} {problem}")]
    Model { model: String, problem: String },
    #[error("the word {word:?} has the box {bbox:?}, which is not x1, y1, x2, y2 as fractions of the image")]
    WordBox { word: String, bbox: [f32; 4] },
    #[error("the setting {name} must be {rule}")]
    Setting { name: &'static str, rule: &'static str },
}
