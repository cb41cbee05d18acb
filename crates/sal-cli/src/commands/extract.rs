//! `sal extract`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sal_cli::Progress;
use sal_data::{ImageFolder, ModelFiles};
use sal_kernels::Backend;
use sal_vision::{Detector, Extractor, ObjectSettings, OcrSettings, Outcome, Vit};
use serde::{Deserialize, Serialize};

use super::Common;

#[derive(clap::Args)]
pub struct Extract {
    /// A folder of images, which may have subfolders.
    #[arg(long, value_name = "DIR")]
    images: PathBuf,
    /// The folder to write, or one that an interrupted run left.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// PP-OCRv3's ONNX files, by folder or Hugging Face id.
    #[arg(long, value_name = "DIR_OR_ID")]
    ocr_model: String,
    /// The DETR that gives objects and region features.
    #[arg(long, value_name = "ID_OR_DIR", default_value = Detector::DEFAULT_MODEL)]
    detector: String,
    /// Leave out objects and region features, which take most of the time.
    #[arg(long, conflicts_with = "detector")]
    no_regions: bool,
    /// Add a ViT's patch features [default model: google/vit-base-patch16-224].
    #[arg(long, value_name = "ID_OR_DIR", num_args = 0..=1, default_missing_value = Vit::DEFAULT_MODEL)]
    patches: Option<String>,
}

/// What `--set` and `--config` change.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    ocr: OcrSettings,
    objects: ObjectSettings,
}

impl Extract {
    fn load(&self, Settings { ocr, objects }: Settings, backend: &Backend) -> sal_vision::Result<Extractor> {
        let detector = |model| Detector::load(&ModelFiles::open(model)?, backend)?.with_settings(objects);
        let vit = |model| Vit::load(&ModelFiles::open(model)?, backend);
        Extractor::new(
            &ModelFiles::open(&self.ocr_model)?,
            ocr,
            (!self.no_regions).then(|| detector(&self.detector)).transpose()?,
            self.patches.as_deref().map(vit).transpose()?,
        )
    }

    pub fn run(self, common: &Common) -> Result<()> {
        let settings = common.overrides.apply(Settings::default())?;
        settings.ocr.check()?;
        settings.objects.check()?;
        let images = ImageFolder::open(&self.images)?;
        let extractor = self.load(settings, &common.device.open()?)?;

        let (total, mut kept, mut failures) = (images.iter().len(), 0, Vec::new());
        let mut progress = Progress::new("extract", total as u64);
        extractor.extract_folder(&images, &self.out, |outcome| {
            match outcome {
                Outcome::Extracted => {}
                Outcome::Kept => kept += 1,
                Outcome::Failed(error) => failures.push(format!("\n  {:#}", anyhow::Error::from(error))),
            }
            progress.advance(1);
        })?;
        drop(progress);
        let (out, failed) = (self.out.display(), failures.len());
        ensure!(
            failed == 0,
            "{failed} of {total} images failed, and the rest are in {out}; repair or remove these and run \
             again:{}",
            failures.concat()
        );
        Ok(writeln!(
            stdout(),
            "{out} has all {total} images: {} new, {kept} from earlier runs",
            total - kept
        )?)
    }
}
