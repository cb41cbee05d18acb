//! Per-image records as MMF, TAP and SA-M4C store them.
//!
//! A record is a matrix in `<id>.npy` with a dict in `<id>_info.npy`, or one dict that has both, in a file
//! or in LMDB. Listing a store opens no record, and opening a record steps over its large arrays.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{Features, Matrix};
use crate::boxes::{self, Corners, Marks, Shape, Size};
use crate::io::rows::read_value;
use crate::io::strings::OwnedText;
use crate::io::text::peek;
use crate::io::walk;
use crate::python::{self, Document, Source, Value, lmdb};
use crate::{DataError, Result};

const FEATURE_KEYS: [&str; 4] = ["features", "feature", "image_feat", "image_feature"];
const INFO: &str = "_info";

/// A NumPy file, or a value in LMDB.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Place {
    file: Arc<Path>,
    /// The key, and where in the file its value lies.
    record: Option<(Box<str>, Range<u64>)>,
}

impl From<&Path> for Place {
    fn from(file: &Path) -> Self {
        Self { file: file.into(), record: None }
    }
}

impl Place {
    fn error(&self, problem: impl Into<String>) -> DataError {
        match &self.record {
            Some((key, _)) => DataError::format(&self.file, format!("record {key}: {}", problem.into())),
            None => DataError::format(&self.file, problem),
        }
    }

    fn open(&self) -> Result<Document> {
        let source = source(&self.file, self.record.as_ref().map(|(_, part)| part.clone()))?;
        Document::parse(source).map_err(|fault| self.error(fault))
    }

    /// Reads the features, which must have this shape.
    pub(super) fn matrix(&self, (rows, width): (usize, usize)) -> Result<Matrix> {
        let document = self.open()?;
        let read = || {
            let value = features_in(&document)?.ok_or("it has no features")?;
            let found = document.matrix_shape(value)?;
            if found != (rows, width) {
                return Err(format!("its features have the shape {found:?}, not ({rows}, {width})"));
            }
            let matrix = Matrix { rows, width, values: document.matrix(value, rows)? };
            matrix.check().map(|()| matrix).map_err(|problem| format!("it {problem}"))
        };
        read().map_err(|problem| self.error(problem))
    }
}

fn source(path: &Path, part: Option<Range<u64>>) -> Result<Source> {
    let file = File::open(path).map_err(|source| DataError::Read { path: path.into(), source })?;
    Source::open(file, part).map_err(|fault| DataError::format(path, fault))
}

fn features_in(document: &Document) -> python::Result<Option<Value>> {
    match document.root() {
        root @ Value::Array(_) => Ok(Some(root)),
        root => FEATURE_KEYS.iter().find_map(|key| document.get(root, key).transpose()).transpose(),
    }
}

/// Where one image's record lies: one place, or two if there is an `_info.npy` file.
#[derive(Debug)]
pub(crate) struct Stored(Vec<Place>);

/// Whether a file is a NumPy file, a pickle or an LMDB file.
pub(crate) fn recognises(path: &Path) -> Result<bool> {
    let start = peek(path)?;
    Ok(Document::recognises(&start) || lmdb::recognises(&start.into()))
}

/// The names and places of the records in a folder of files, an LMDB folder or file, or one image's file.
pub(crate) fn list(path: &Path) -> Result<Vec<(String, Stored)>> {
    let database = if path.is_dir() { path.join("data.mdb") } else { path.into() };
    let files = if path.is_dir() && !database.exists() {
        walk::files(path, &["npy"])?
    } else {
        let source = source(&database, None)?;
        if path.is_dir() || lmdb::recognises(&source) {
            return list_lmdb(database.into(), &source);
        }
        let (name, path) = walk::single(path)?;
        let stem = name.strip_suffix(".npy");
        let other = stem.map(|stem| {
            stem.strip_suffix(INFO).map_or(format!("{stem}{INFO}.npy"), |id| format!("{id}.npy"))
        });
        let other = other.map(|other| (other.clone(), path.with_file_name(other)));
        other.filter(|(_, path)| path.is_file()).into_iter().chain([(name, path)]).collect()
    };
    let mut records: BTreeMap<String, Vec<Place>> = BTreeMap::new();
    for (name, path) in &files {
        let stem = name.rsplit_once('.').map_or(name.as_str(), |(stem, _)| stem);
        let places = records.entry(stem.strip_suffix(INFO).unwrap_or(stem).into()).or_default();
        places.insert(if stem.ends_with(INFO) { 0 } else { places.len() }, path.as_path().into());
    }
    Ok(records.into_iter().map(|(name, places)| (name, Stored(places))).collect())
}

fn list_lmdb(file: Arc<Path>, source: &Source) -> Result<Vec<(String, Stored)>> {
    let record = |(key, part): lmdb::Entry| {
        let name =
            String::from_utf8(key).map_err(|_| DataError::format(&file, "a key is not valid UTF-8"))?;
        let place = Place { file: file.clone(), record: Some((name.as_str().into(), part)) };
        Ok((name, Stored(vec![place])))
    };
    let entries = lmdb::entries(source).map_err(|fault| DataError::format(&file, fault))?;
    // `keys` only lists the other keys.
    entries.into_iter().filter(|(key, _)| key != b"keys").map(record).collect()
}

impl Stored {
    pub fn file(&self) -> &Arc<Path> {
        &self.0[0].file
    }

    pub fn open(&self) -> Result<Opened<'_>> {
        self.0.iter().map(|place| Ok((place, place.open()?))).collect::<Result<_>>().map(Opened)
    }
}

/// A record whose fields can be read. A field that is `None` counts as absent.
pub(crate) struct Opened<'a>(Vec<(&'a Place, Document)>);

impl Opened<'_> {
    /// `problem` is worded to follow "it".
    pub fn error(&self, problem: impl AsRef<str>) -> DataError {
        self.0[0].0.error(format!("it {}", problem.as_ref()))
    }

    /// Gives the field `key`, if there is one, to `read`.
    pub(super) fn with<T, E: Into<String>>(
        &self,
        key: &str,
        read: impl FnOnce(&Document, Value) -> std::result::Result<T, E>,
    ) -> Result<Option<T>> {
        for (place, document) in &self.0 {
            if let Some(value) = document.get(document.root(), key).map_err(|fault| place.error(fault))? {
                let failed = |problem: E| place.error(format!("`{key}`: {}", problem.into()));
                return read(document, value).map(Some).map_err(failed);
            }
        }
        Ok(None)
    }

    pub(super) fn field<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.with(key, read_value)
    }

    pub(super) fn texts(&self, key: &str) -> Result<Option<Vec<String>>> {
        Ok(self.field::<Vec<OwnedText>>(key)?.map(|texts| texts.into_iter().map(|text| text.0).collect()))
    }

    pub(super) fn size(&self) -> Result<Option<Size>> {
        Ok(boxes::size(self.field("image_width")?, self.field("image_height")?))
    }

    /// A handle to the record's features.
    pub fn features(&self) -> Result<Features> {
        for (place, document) in self.0.iter().rev() {
            if let Some(value) = features_in(document).map_err(|fault| place.error(fault))? {
                let shape = document
                    .matrix_shape(value)
                    .map_err(|fault| place.error(format!("its features: {fault}")))?;
                return Ok(Features::on_disk((*place).clone(), shape, Features::EXTERNAL.into()));
            }
        }
        let mut fields: Vec<String> = Vec::new();
        for (_, document) in &self.0 {
            let keys = read_value::<BTreeMap<String, serde::de::IgnoredAny>>(document, document.root());
            fields.extend(keys.unwrap_or_default().into_keys().take(12));
        }
        Err(self.error(format!("has no `features`, only the fields {fields:?}")))
    }

    /// `ocr_tokens` with `ocr_boxes`, which are in pixels.
    pub fn words(&self) -> Result<Option<Marks>> {
        let Some(tokens) = self.texts("ocr_tokens")? else { return Ok(None) };
        let pixels: Option<Vec<Corners>> = self.field("ocr_boxes")?;
        let fractions: Option<Vec<Corners>> = self.field("ocr_normalized_boxes")?;
        let marks = match (&pixels, &fractions) {
            (_, Some(boxes)) => {
                Marks::paired("ocr_normalized_boxes", tokens, Some((boxes, Shape::Fractions)), None)
            }
            (Some(boxes), _) => {
                Marks::paired("ocr_boxes", tokens, Some((boxes, Shape::Pixels)), self.size()?)
            }
            (None, None) => Marks::paired("ocr_boxes", tokens, None, None),
        };
        marks.map(Some).map_err(|problem| self.error(problem))
    }
}
