//! Feature matrices, which stay on disk until they are asked for.

pub(crate) mod labels;
pub(crate) mod objects;
pub(crate) mod store;

use std::sync::Arc;

use crate::boxes::Checked;
use crate::{DataError, Result};
use store::Place;

/// One feature vector for each word, object or patch of an image.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Matrix {
    /// The number of vectors, which may be zero.
    pub rows: usize,
    /// The length of each. It may be zero only if there are no rows.
    pub width: usize,
    /// `[rows, width]`, one row after the other.
    pub values: Vec<f32>,
}

impl Matrix {
    /// Fails unless the values fill the shape and are finite.
    pub(crate) fn check(&self) -> Checked<()> {
        let Self { rows, width, values } = self;
        if rows.checked_mul(*width) != Some(values.len()) || (*width == 0 && *rows > 0) {
            return Err(format!("has {} feature values for {rows} rows of {width}", values.len()));
        }
        // With no early exit, this loop is vectorised.
        if values.iter().fold(true, |finite, value| finite & value.is_finite()) {
            return Ok(());
        }
        let row = values.iter().take_while(|value| value.is_finite()).count() / width;
        Err(format!("has a feature value that is not finite, in row {row}"))
    }
}

/// A handle to one image's [`Matrix`]. It is cheap to clone, and any thread may read it.
///
/// Two handles are equal if they name the same place, or hold equal matrices in memory.
#[derive(Debug, Clone, PartialEq)]
pub struct Features(Arc<Handle>);

#[derive(Debug, PartialEq)]
struct Handle {
    extractor: Arc<str>,
    content: Content,
}

#[derive(Debug, PartialEq)]
enum Content {
    Memory(Matrix),
    /// With the rows and the width that it had when the records were made.
    Disk(Place, (usize, usize)),
}

impl Features {
    /// The [`extractor`](Self::extractor) of features that came in MMF's or TAP's files.
    pub const EXTERNAL: &str = "external";

    /// Wraps a matrix that was just computed.
    pub fn in_memory(matrix: Matrix, extractor: &str) -> Self {
        Self(Arc::new(Handle { extractor: extractor.into(), content: Content::Memory(matrix) }))
    }

    pub(crate) fn on_disk(place: Place, shape: (usize, usize), extractor: Arc<str>) -> Self {
        Self(Arc::new(Handle { extractor, content: Content::Disk(place, shape) }))
    }

    /// What made the features: the name that [`Extraction`](crate::Extraction) recorded, or
    /// [`EXTERNAL`](Self::EXTERNAL).
    pub fn extractor(&self) -> &str {
        &self.0.extractor
    }

    /// The matrix's rows and width, with nothing read. The width may be zero if there are no rows.
    pub fn shape(&self) -> (usize, usize) {
        match &self.0.content {
            Content::Memory(matrix) => (matrix.rows, matrix.width),
            Content::Disk(_, shape) => *shape,
        }
    }

    /// Reads the matrix. Nothing is cached.
    ///
    /// # Errors
    /// The file is gone or damaged, its shape no longer fits the words or objects, or a value is not finite.
    pub fn read(&self) -> Result<Matrix> {
        match &self.0.content {
            Content::Memory(matrix) => match matrix.check() {
                Ok(()) => Ok(matrix.clone()),
                Err(problem) => {
                    Err(DataError::format(self.extractor().as_ref(), format!("a matrix {problem}")))
                }
            },
            Content::Disk(place, shape) => place.matrix(*shape),
        }
    }
}

/// The features of one image, those that there are.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Visual {
    /// A row for each OCR word.
    pub ocr: Option<Features>,
    /// A row for each object.
    pub objects: Option<Features>,
    /// A row for each patch of the image.
    pub patches: Option<Features>,
}
