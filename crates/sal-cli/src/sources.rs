//! The options that say where images' words, objects and features are.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use sal_data::{DataError, IdList, Images, Record, Sources, Subject, nearest_word_scenes, require_answers};

/// Where to find what is known of the questions' images. Each option takes several paths if the data is split.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct SourceOptions {
    /// OCR from Rosetta, Amazon Rekognition, Microsoft or Google Vision: files, or folders with one for each image.
    #[arg(long, value_name = "PATH", num_args = 1..)]
    ocr: Vec<PathBuf>,
    /// The OCR words' region features: folders of .npy files, or LMDBs.
    #[arg(long, value_name = "PATH", num_args = 1..)]
    ocr_features: Vec<PathBuf>,
    /// Objects with their region features: folders of .npy files, or LMDBs.
    #[arg(long, value_name = "PATH", num_args = 1..)]
    objects: Vec<PathBuf>,
    /// The names of the objects' classes, one on each line.
    #[arg(long, value_name = "FILE")]
    object_labels: Option<PathBuf>,
    /// Folders that `sal extract` wrote.
    #[arg(long, value_name = "DIR", num_args = 1..)]
    extracted: Vec<PathBuf>,
    /// The images themselves. Their sizes place boxes that are in pixels.
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
    /// Take an image that no OCR file has for one with no text. Amazon's files leave some out.
    #[arg(long)]
    allow_missing_ocr: bool,
}

impl SourceOptions {
    /// The paths as `sal-data` takes them.
    pub fn sources(&self) -> Sources {
        let Self { ocr, ocr_features, objects, object_labels, extracted, images, allow_missing_ocr } =
            self.clone();
        Sources { ocr, ocr_features, objects, object_labels, extracted, images, allow_missing_ocr }
    }

    /// The questions of a file, with what these sources know of their images.
    pub fn records(&self, questions: &Path) -> Result<Vec<Record>> {
        records(&Images::open(&self.sources())?, questions)
    }

    /// The training questions of several files, in order, and the validation questions. Each must have answers.
    pub fn sets(&self, train: &[PathBuf], val: &Path) -> Result<(Vec<Record>, Vec<Record>)> {
        let images = Images::open(&self.sources())?;
        let answered = |path: &Path| -> Result<_> {
            let records = records(&images, path)?;
            require_answers(path, &records)?;
            Ok(records)
        };
        let train = train.iter().map(|path| answered(path)).collect::<Result<Vec<_>>>()?;
        Ok((train.into_iter().flatten().collect(), answered(val)?))
    }

    /// The paths that may be files, which no output may replace.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.ocr, &self.ocr_features, &self.objects].into_iter().flatten().chain(&self.object_labels)
    }
}

fn records(images: &Images, questions: &Path) -> Result<Vec<Record>> {
    let survey = images.checked(questions).map_err(|error| match error {
        DataError::MissingOcr { .. } => {
            anyhow!("{error}; if such images have no text, give --allow-missing-ocr")
        }
        _ => error.into(),
    })?;
    if !survey.missing_ocr.is_empty() {
        let images = IdList { subject: Subject::Image, ids: survey.missing_ocr.into() };
        eprintln!("{}: no OCR, and so no words, for {images}", questions.display());
    }
    Ok(survey.records)
}

/// The examples' questions: from files, or else generated scenes.
#[derive(Clone, Debug, clap::Args)]
pub struct QuestionOptions {
    /// TextVQA or ST-VQA questions to train on.
    #[arg(long, requires = "val", num_args = 1..)]
    train: Vec<PathBuf>,
    /// Questions to score.
    #[arg(long, requires = "train")]
    val: Option<PathBuf>,
    #[command(flatten)]
    sources: SourceOptions,
}

impl QuestionOptions {
    /// The files' questions, or else this many generated scenes to train on and to score.
    pub fn sets(&self, [train, val]: [usize; 2]) -> Result<(Vec<Record>, Vec<Record>)> {
        match &self.val {
            Some(path) => self.sources.sets(&self.train, path),
            None => Ok((nearest_word_scenes(train, 1), nearest_word_scenes(val, 2))),
        }
    }
}
