//! The options that say where images' words, objects and features are.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use sal_data::{DataError, Images, Record, Sources, require_answers};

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
        let Self { ocr, ocr_features, objects, object_labels, extracted, images, .. } = self.clone();
        Sources { ocr, ocr_features, objects, object_labels, extracted, images }
    }

    /// The questions of a file, with what `images`, opened from these sources, know of them.
    pub fn records(&self, images: &Images, questions: &Path) -> Result<Vec<Record>> {
        match images.records(questions) {
            Err(DataError::MissingOcr { ids, .. }) if self.allow_missing_ocr => {
                eprintln!("{}: no OCR, and so no words, for {ids}", questions.display());
                Ok(images.survey(questions)?.records)
            }
            Err(error @ DataError::MissingOcr { .. }) => {
                Err(anyhow!("{error}; if such images have no text, give --allow-missing-ocr"))
            }
            records => Ok(records?),
        }
    }

    /// The training questions of several files, in order, and the validation questions. Each must have answers.
    pub fn sets(&self, train: &[PathBuf], val: &Path) -> Result<(Vec<Record>, Vec<Record>)> {
        let images = Images::open(&self.sources())?;
        let answered = |path: &Path| -> Result<_> {
            let records = self.records(&images, path)?;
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
