//! All that is known about a set of images, and its join with questions.

mod extraction;
mod folder;
mod join;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

pub use extraction::{Extracted, Extraction, Extractors};
pub use folder::ImageFolder;

use crate::features::labels::Labels;
use crate::features::store::{self, Stored};
use crate::names::Names;
use crate::{DataError, Id, IdList, Ocr, Record, Result, Subject, read_ocr};

/// Where the words, objects and features of images come from. Every field may be left empty.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    /// OCR, as [`read_ocr`] takes it.
    pub ocr: Vec<PathBuf>,
    /// Stores with a row of features for each OCR word: folders of `.npy` files, or LMDB.
    pub ocr_features: Vec<PathBuf>,
    /// Stores of objects, with their boxes, classes and features.
    pub objects: Vec<PathBuf>,
    /// The names of the objects' classes. Without them, every object is labelled "object".
    pub object_labels: Option<PathBuf>,
    /// Folders that an [`Extraction`] wrote.
    pub extracted: Vec<PathBuf>,
    /// The image files. They give the size of an image whose boxes need it, if no other file does.
    pub images: Option<PathBuf>,
    /// Takes an image that the OCR leaves out, as Amazon's files do, for one with no text.
    pub allow_missing_ocr: bool,
}

/// Opened [`Sources`], which serve any number of question files.
///
/// ```no_run
/// use sal_data::{Images, Sources};
///
/// let images = Images::open(&Sources {
///     ocr_features: vec!["ocr_en_frcn_features.lmdb".into()],
///     objects: vec!["detectron.lmdb".into()],
///     ..Sources::default()
/// })?;
/// for record in images.records("imdb_train_ocr_en.npy")? {
///     if let Some(features) = &record.visual.ocr {
///         assert_eq!(features.read()?.rows, record.words.len());
///     }
/// }
/// # Ok::<(), sal_data::DataError>(())
/// ```
#[derive(Debug, Default)]
pub struct Images {
    ocr: Ocr,
    ocr_features: Names<Stored>,
    objects: Names<Stored>,
    labels: Option<Labels>,
    extracted: Names<extraction::Saved>,
    /// Whether some extraction has features, so that an image with none lacks them.
    extracted_features: bool,
    folder: Option<ImageFolder>,
    allow_missing_ocr: bool,
}

/// A questions file's records, and the images that lack something, in the order of their first questions.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    /// One for every question. What its image lacks is empty or `None`.
    pub records: Vec<Record>,
    /// For each record, its image's id in [`Sources::images`], if [`Images::survey`] found its file.
    pub files: Vec<Option<Id>>,
    /// The images that have OCR in no source, and none inline.
    pub missing_ocr: Vec<Id>,
    /// The images that the sources of features leave out.
    pub missing_features: Vec<Id>,
    /// The images that have no file; empty without [`Sources::images`].
    pub missing_images: Vec<Id>,
}

impl From<Ocr> for Images {
    fn from(ocr: Ocr) -> Self {
        Self { ocr, ..Self::default() }
    }
}

impl Images {
    /// Reads the OCR, and lists the stores and the images. No features are read.
    ///
    /// # Errors
    /// Those of [`read_ocr`]; or a source cannot be read, is damaged or has no images.
    pub fn open(sources: &Sources) -> Result<Self> {
        let others = sources.ocr.iter().chain(&sources.ocr_features).chain(&sources.objects);
        if let Some(dir) = others.into_iter().find(|path| path.join(extraction::MANIFEST).is_file()) {
            return Err(DataError::format(dir, "it is an extraction, not OCR or a store of features"));
        }
        let mut images = Self {
            ocr: read_ocr(&sources.ocr)?,
            ocr_features: stores(&sources.ocr_features)?,
            objects: stores(&sources.objects)?,
            labels: sources.object_labels.as_deref().map(Labels::read).transpose()?,
            folder: sources.images.as_ref().map(ImageFolder::open).transpose()?,
            allow_missing_ocr: sources.allow_missing_ocr,
            ..Self::default()
        };
        for dir in distinct(&sources.extracted) {
            images.extracted_features |= extraction::read(dir, &mut images.extracted)?;
        }
        Ok(images)
    }

    /// The image files, if [`Sources::images`] was given.
    pub fn folder(&self) -> Option<&ImageFolder> {
        self.folder.as_ref()
    }

    /// Reads a questions file and gives each question all that is known of its image, in the file's order.
    ///
    /// # Errors
    /// Those of [`survey`](Self::survey); or some images have no OCR, or lack features that others have.
    pub fn records(&self, questions: impl AsRef<Path>) -> Result<Vec<Record>> {
        Ok(self.checked(questions)?.records)
    }

    /// [`records`](Self::records), with the images that [`Sources::allow_missing_ocr`] let through.
    pub fn checked(&self, questions: impl AsRef<Path>) -> Result<Survey> {
        let path = questions.as_ref();
        let (survey, without_ocr) = self.join(path, false)?;
        let has_no_ocr = self.ocr.is_empty() && self.extracted.is_empty();
        if let Some(image) = survey.missing_ocr.first().filter(|_| has_no_ocr || !self.allow_missing_ocr) {
            let (path, ids) = (path.into(), IdList { subject: Subject::Question, ids: without_ocr.into() });
            return Err(if has_no_ocr {
                DataError::NoOcr { path, ids }
            } else {
                DataError::MissingOcr { path, ids, image: image.clone() }
            });
        }
        let missing = IdList::new(Subject::Image, &survey.missing_features);
        missing.refuse(|ids| DataError::MissingFeatures { path: path.into(), ids })?;
        Ok(survey)
    }

    /// Like [`records`](Self::records), but lists the images that lack something.
    ///
    /// # Errors
    /// Those of [`read_questions`](crate::read_questions); or an image's name is ambiguous, its record is
    /// damaged, its features do not fit its words or objects, or its boxes need a size that nothing gives.
    pub fn survey(&self, questions: impl AsRef<Path>) -> Result<Survey> {
        Ok(self.join(questions.as_ref(), true)?.0)
    }
}

/// The paths without repeats, as when one store serves both training and validation.
fn distinct(paths: &[PathBuf]) -> impl Iterator<Item = &PathBuf> {
    let mut seen = HashSet::new();
    paths.iter().filter(move |path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_path_buf())))
}

fn stores(paths: &[PathBuf]) -> Result<Names<Stored>> {
    let mut records = Names::default();
    for path in distinct(paths) {
        let listed = store::list(path)?;
        if listed.is_empty() {
            return Err(DataError::Empty { path: path.clone(), what: "features" });
        }
        records.reserve(listed.len());
        for (name, stored) in listed {
            records.insert(name, stored.file().clone(), stored);
        }
    }
    Ok(records)
}
