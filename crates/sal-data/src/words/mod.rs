//! The words in each image, whichever OCR engine read them.

pub(crate) mod rosetta;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::Path;
use std::sync::Arc;

use crate::{DataError, Id, Result};

/// An OCR word or an object's label.
#[derive(Debug, Clone, PartialEq)]
pub struct Word {
    /// The text as the file has it.
    pub text: String,
    /// `[x1, y1, x2, y2]` as fractions of the image's width and height, from its top left corner, with
    /// `0 <= x1 <= x2 <= 1` and likewise for y.
    pub bbox: Option<[f32; 4]>,
}

/// Orders two corners, given as fractions, and clamps them into the image.
fn clamped_box(xa: f64, ya: f64, xb: f64, yb: f64) -> [f32; 4] {
    [xa.min(xb), ya.min(yb), xa.max(xb), ya.max(yb)].map(|fraction| fraction.clamp(0.0, 1.0) as f32)
}

/// The words of each image, from one or more OCR files.
#[derive(Debug, Clone, Default)]
pub struct Ocr {
    images: HashMap<Id, Image>,
}

#[derive(Debug, Clone)]
struct Image {
    words: Arc<[Word]>,
    file: Arc<Path>,
}

impl Ocr {
    /// The words of `image` in the file's order. An image with no text has an empty list, not `None`.
    pub fn words(&self, image: &Id) -> Option<&Arc<[Word]>> {
        self.images.get(image).map(|image| &image.words)
    }

    /// The number of images.
    pub fn len(&self) -> usize {
        self.images.len()
    }

    /// Whether there are no images.
    pub fn is_empty(&self) -> bool {
        self.images.is_empty()
    }

    fn merge(&mut self, path: &Path, images: Vec<(Id, Arc<[Word]>)>) -> Result<()> {
        if images.is_empty() {
            return Err(DataError::Empty { path: path.into(), what: "images" });
        }
        let file: Arc<Path> = path.into();
        self.images.reserve(images.len());
        for (id, words) in images {
            match self.images.entry(id) {
                Entry::Vacant(slot) => {
                    slot.insert(Image { words, file: file.clone() });
                }
                Entry::Occupied(known) if known.get().words == words => {}
                Entry::Occupied(known) => {
                    let (image, earlier) = (known.key().clone(), known.get().file.to_path_buf());
                    return Err(DataError::ConflictingOcr { path: path.into(), earlier, image });
                }
            }
        }
        Ok(())
    }
}

/// Reads Rosetta OCR files, with or without boxes, into one table.
///
/// An image may be listed more than once if its words and boxes are the same each time.
///
/// # Errors
/// A file is malformed or has no images; an image has different numbers of words and boxes, boxes in
/// pixels, or two entries that differ.
pub fn read_ocr(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Ocr> {
    let mut ocr = Ocr::default();
    for path in paths {
        ocr.merge(path.as_ref(), rosetta::read(path.as_ref())?)?;
    }
    Ok(ocr)
}
