//! `sal vqa ask`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use sal_cli::QuantizeOption;
use sal_data::{Features, Matrix, ModelFiles, Record, Visual};
use sal_vision::{Detector, Vit, open_image};
use sal_vqa::Sal;

use super::Common;
use super::extract::Settings;

#[derive(clap::Args)]
pub struct Ask {
    /// A folder that `sal vqa train` wrote.
    #[arg(long, value_name = "DIR")]
    model: String,
    /// The photo.
    #[arg(long, value_name = "PHOTO")]
    image: PathBuf,
    /// PP-OCRv3's ONNX files, by folder or Hugging Face id.
    #[arg(long, value_name = "DIR_OR_ID")]
    ocr_model: String,
    /// The DETR to run, if the model was trained with objects or region features.
    #[arg(long, value_name = "ID_OR_DIR", default_value = Detector::DEFAULT_MODEL)]
    detector: String,
    /// The ViT to run, if the model was trained with patches.
    #[arg(long, value_name = "ID_OR_DIR", default_value = Vit::DEFAULT_MODEL)]
    patches: String,
    #[command(flatten)]
    quantize: QuantizeOption,
    /// One answer is printed for each, on a line of its own.
    #[arg(required = true, value_name = "QUESTION")]
    questions: Vec<String>,
}

impl Ask {
    pub fn run(self, common: &Common) -> Result<()> {
        let (settings, image) = (Settings::given(common)?, open_image(&self.image)?);
        let backend = common.device.open_for_inference(self.quantize)?;
        let sal = Sal::load(&ModelFiles::open(&self.model)?, None, &backend)?;
        let detector = sal.settings().reads_regions().then_some(self.detector.as_str());
        let vit = sal.settings().fusion.patches.then_some(self.patches.as_str());
        let extractor = settings.load(&self.ocr_model, detector, vit, &backend)?;

        let (found, names) = (extractor.extract(&image)?, extractor.extractors());
        let features = |matrix: Option<Matrix>, name: &Option<String>| {
            Some(Features::in_memory(matrix?, name.as_ref()?))
        };
        let photo = Record {
            id: 0.into(),
            image: self.image.display().to_string().into(),
            question: String::new(),
            answers: Vec::new(),
            words: found.words.into(),
            objects: found.objects.into(),
            visual: Visual {
                ocr: features(found.ocr_features, &names.regions),
                objects: features(found.object_features, &names.regions),
                patches: features(found.patches, &names.patches),
            },
        };
        let record = |(id, question): (u64, String)| Record { id: id.into(), question, ..photo.clone() };
        let (answers, _) = sal.answer(&(1..).zip(self.questions).map(record).collect::<Vec<_>>(), |_| ())?;
        Ok(answers.iter().try_for_each(|answer| writeln!(stdout(), "{answer}"))?)
    }
}
