//! The crate's one error type.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::{Id, MAX_FILE_BYTES};

/// A result whose error is a [`DataError`].
pub type Result<T> = std::result::Result<T, DataError>;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What is wrong with a file or a model. A cause from another library is in `source`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum DataError {
    #[error("cannot read {path}")]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot write {path}")]
    Write { path: PathBuf, source: io::Error },
    #[error("{path} is larger than the limit of {} GiB", MAX_FILE_BYTES >> 30)]
    TooLarge { path: PathBuf },
    #[error("{path}: line {line} is not valid {encoding} text; save the file as UTF-8")]
    Encoding { path: PathBuf, line: usize, encoding: &'static str },
    /// `problem` includes the path to the field, such as `data[12].answers`.
    #[error("{path}: {problem}")]
    Json { path: PathBuf, problem: String, source: serde_json::Error },
    /// A file or folder that is damaged, of another format or past a limit.
    #[error("{path}: {problem}")]
    Format { path: PathBuf, problem: String },
    #[error("{path}: cannot read the image's size")]
    ImageSize { path: PathBuf, source: Cause },

    #[error("{path} holds no {what}")]
    Empty { path: PathBuf, what: &'static str },
    /// A record that is well-formed but makes no sense, such as three words with two boxes.
    #[error("{path}: {record} {problem}")]
    Record { path: PathBuf, record: String, problem: String },
    #[error("{path}: more than one entry for {ids}")]
    RepeatedIds { path: PathBuf, ids: IdList },
    #[error("{path}: no answers for {ids}")]
    NoAnswers { path: PathBuf, ids: IdList },
    #[error("{path}: no caption for {ids}")]
    NoCaptions { path: PathBuf, ids: IdList },
    #[error("{path}: `images` has no entry for {ids}, which `annotations` has")]
    UnlistedImages { path: PathBuf, ids: IdList },
    #[error("{path}: image {image} already has different OCR in {earlier}")]
    ConflictingOcr { path: PathBuf, earlier: PathBuf, image: Id },
    /// `image` is that of the first question in `ids`.
    #[error("{path}: no OCR for {ids}: image {image} is in none of the OCR files")]
    MissingOcr { path: PathBuf, ids: IdList, image: Id },
    #[error("{path}: no OCR for {ids}: the file has none inline, and no OCR file was given")]
    NoOcr { path: PathBuf, ids: IdList },
    /// `ids` are images.
    #[error("{path}: no features for {ids}")]
    MissingFeatures { path: PathBuf, ids: IdList },
    /// `first` and `second` are each a name and its file.
    #[error("image {image} could be {first} or {second}")]
    AmbiguousImage { image: String, first: String, second: String },
    #[error("{path}: {name} could be image {first} or image {second}")]
    AmbiguousEntry { path: PathBuf, name: String, first: String, second: String },
    #[error("{path}: another process is extracting into this folder")]
    Busy { path: PathBuf },
    #[error("{predictions} does not match {annotations}: {}", mismatch(.missing, .extra))]
    Mismatch { predictions: PathBuf, annotations: PathBuf, missing: IdList, extra: IdList },

    #[error("unknown model {name:?}: {reason}")]
    UnknownModel { name: String, reason: &'static str },
    #[error("model {model:?} has no {file}")]
    MissingModelFile { model: String, file: String },
    #[error("model {model:?}: the file name {file:?} leads outside the model's folder")]
    OutsideModel { model: String, file: String },
    #[error(
        "model {model:?}: {file} is not in the cache, and the hub is out of reach or HF_HUB_OFFLINE is set"
    )]
    NotCached { model: String, file: String },
    #[error("model {model:?}: cannot download {file} from the Hugging Face Hub")]
    Download { model: String, file: String, source: Cause },
    #[error("{path}: cannot {action}")]
    Tokenizer { path: PathBuf, action: &'static str, source: Cause },
}

impl DataError {
    pub(crate) fn format(path: &Path, problem: impl Into<String>) -> Self {
        Self::Format { path: path.into(), problem: problem.into() }
    }

    /// `problem` is worded to follow the image's name.
    pub(crate) fn image(path: &Path, image: impl fmt::Display, problem: impl Into<String>) -> Self {
        Self::Record { path: path.into(), record: format!("image {image}"), problem: problem.into() }
    }
}

fn mismatch(missing: &IdList, extra: &IdList) -> String {
    let missing = (!missing.ids.is_empty()).then(|| format!("missing predictions for {missing}"));
    let extra = (!extra.ids.is_empty()).then(|| format!("extra predictions for {extra}"));
    missing.into_iter().chain(extra).collect::<Vec<_>>().join("; ")
}

/// What an id stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// A question about an image.
    Question,
    /// An image, such as a figure.
    Image,
}

/// All the questions or images that an error is about. It prints as their count and the first five.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IdList {
    /// What the ids stand for.
    pub subject: Subject,
    /// The ids, in the file's order.
    pub ids: Box<[Id]>,
}

impl IdList {
    pub(crate) fn new<'a>(subject: Subject, ids: impl IntoIterator<Item = &'a Id>) -> Self {
        Self { subject, ids: ids.into_iter().cloned().collect() }
    }

    /// Fails with `error` unless the list is empty.
    pub(crate) fn refuse(self, error: impl FnOnce(Self) -> DataError) -> Result<()> {
        if self.ids.is_empty() { Ok(()) } else { Err(error(self)) }
    }
}

impl fmt::Display for IdList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        let shown = self.ids.iter().take(SHOWN).map(Id::as_str).collect::<Vec<_>>().join(", ");
        let noun = match self.subject {
            Subject::Question => "question",
            Subject::Image => "image",
        };
        match self.ids.len() {
            1 => write!(f, "{noun} {shown}"),
            count @ ..=SHOWN => write!(f, "{count} {noun}s ({shown})"),
            count => write!(f, "{count} {noun}s ({shown} and {} more)", count - SHOWN),
        }
    }
}
