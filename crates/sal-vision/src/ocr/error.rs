//! What can go wrong in OCR alone.

use std::path::PathBuf;

use super::MAX_ELONGATION;
use crate::error::Cause;

/// What is wrong with an OCR model, or with an image's shape.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum OcrError {
    #[error("model {model:?} has none of {}; name its file with the setting `{setting}`", names.join(", "))]
    MissingFile { model: String, setting: &'static str, names: &'static [&'static str] },
    /// `role` is the setting that names the file.
    #[error("{path} does not work as PP-OCR's {role}")]
    Network { path: PathBuf, role: &'static str, source: Cause },
    #[error(
        "{path} lists {characters} characters, but the recogniser has {classes} classes; it needs one for each \
         character, one for a space and one for none"
    )]
    Dictionary { path: PathBuf, characters: usize, classes: usize },
    #[error(
        "the image is {width} x {height} pixels; for OCR one side may be {MAX_ELONGATION} times the other at most"
    )]
    TooLong { width: u32, height: u32 },
}
