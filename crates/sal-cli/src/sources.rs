//! The options that say where images' words, objects and features are.

use std::path::PathBuf;

use sal_data::{Images, Record, Sources, require_answers};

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
}

impl SourceOptions {
    /// The paths as `sal-data` takes them.
    pub fn sources(&self) -> Sources {
        let Self { ocr, ocr_features, objects, object_labels, extracted, images } = self.clone();
        Sources { ocr, ocr_features, objects, object_labels, extracted, images }
    }

    /// The paths that may be files, which no output may replace.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.ocr, &self.ocr_features, &self.objects].into_iter().flatten().chain(&self.object_labels)
    }
}

/// The questions of several files, in order. Each must have answers.
pub fn answered(images: &Images, files: &[PathBuf]) -> sal_data::Result<Vec<Record>> {
    let mut all = Vec::new();
    for path in files {
        let records = images.records(path)?;
        require_answers(path, &records)?;
        all.extend(records);
    }
    Ok(all)
}
