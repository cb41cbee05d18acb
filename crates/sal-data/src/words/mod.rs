//! The words in each image, whichever OCR engine read them.

mod json;
pub(crate) mod rosetta;
mod services;

use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;

use crate::boxes::Marks;
use crate::features::store;
use crate::io::walk;
use crate::names::Names;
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

/// An image's name, the file that it was found in, and its words.
type Read = (String, Arc<Path>, Marks);

/// The words of each image, from one or more OCR files.
#[derive(Debug, Clone, Default)]
pub struct Ocr {
    pub(crate) images: Arc<Names<Marks>>,
}

impl Ocr {
    /// The words of `image` in the file's order. An image with no text has an empty list, not `None`.
    ///
    /// # Errors
    /// The name is ambiguous, or the boxes need the image's size, which [`Images`](crate::Images) can find.
    pub fn words(&self, image: &Id) -> Result<Option<Arc<[Word]>>> {
        let entry = self.images.find([image.as_str()])?;
        entry.map(|entry| entry.value.finish(None).map_err(|problem| entry.error(problem))).transpose()
    }

    /// The number of images.
    pub fn len(&self) -> usize {
        self.images.entries().len()
    }

    /// Whether there are no images.
    pub fn is_empty(&self) -> bool {
        self.images.is_empty()
    }
}

/// Reads OCR into one table: Rosetta's, Amazon Rekognition's, Google Vision's, or TAP's `_info.npy` files.
///
/// A path is a file of many images, a file of one, a folder of either, or an LMDB store. The format is known
/// from the content. An image may be listed more than once if its words and boxes are the same each time.
///
/// # Errors
/// A file is malformed or has no images; an image has different numbers of words and boxes, boxes in the
/// wrong unit, or two entries that differ.
pub fn read_ocr(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Ocr> {
    let mut images = Names::<Marks>::default();
    for path in paths {
        let found = read_source(path.as_ref())?;
        if found.is_empty() {
            return Err(DataError::Empty { path: path.as_ref().into(), what: "images" });
        }
        images.reserve(found.len());
        for (name, file, words) in found {
            match images.same(&name) {
                None => images.insert(name, file, words),
                Some(known) if known.value.same(&words) => {}
                Some(known) => {
                    let (path, earlier) = (file.to_path_buf(), known.file.to_path_buf());
                    return Err(DataError::ConflictingOcr { path, earlier, image: name.into() });
                }
            }
        }
    }
    Ok(Ocr { images: images.into() })
}

fn read_source(path: &Path) -> Result<Vec<Read>> {
    if !path.is_dir() && !store::recognises(path)? {
        return json::read(&walk::single(path)?);
    }
    let stored = |(name, record): (String, store::Stored)| match record.open()?.words()? {
        Some(words) => Ok(vec![(name, record.file().clone(), words)]),
        None => Err(DataError::image(record.file(), name, "has no `ocr_tokens`")),
    };
    let files = if path.is_dir() { walk::files(path, &["json"])? } else { Vec::new() };
    // All are collected before the first error is taken, so that it is the same in every run.
    let found: Vec<Result<_>> =
        store::list(path)?.into_par_iter().map(stored).chain(files.par_iter().map(json::read)).collect();
    Ok(found.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}
