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
pub(super) struct Settings {
    ocr: OcrSettings,
    objects: ObjectSettings,
}

impl Settings {
    pub fn given(common: &Common) -> Result<Self> {
        let settings = common.overrides.apply(Self::default())?;
        settings.ocr.check()?;
        settings.objects.check()?;
        Ok(settings)
    }

    pub fn load(
        self,
        ocr: &str,
        detector: Option<&str>,
        vit: Option<&str>,
        backend: &Backend,
    ) -> sal_vision::Result<Extractor> {
        let detector = detector
            .map(|model| Detector::load(&ModelFiles::open(model)?, backend)?.with_settings(self.objects));
        let vit = vit.map(|model| Vit::load(&ModelFiles::open(model)?, backend));
        Extractor::new(&ModelFiles::open(ocr)?, self.ocr, detector.transpose()?, vit.transpose()?)
    }
}

impl Extract {
    pub fn run(self, common: &Common) -> Result<()> {
        let (settings, images) = (Settings::given(common)?, ImageFolder::open(&self.images)?);
        super::ocr::keep_freed_memory();
        let detector = (!self.no_regions).then_some(self.detector.as_str());
        let extractor =
            settings.load(&self.ocr_model, detector, self.patches.as_deref(), &common.device.open()?)?;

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
