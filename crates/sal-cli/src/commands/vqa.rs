//! `sal vqa`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use sal_cli::Progress;
use sal_data::{ModelFiles, Prediction, read_ocr, read_records, require_answers, write_predictions};
use sal_vqa::{Sal, Settings, Training};

use super::Common;
use super::recipe::RunOptions;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Fine-tune a T5 as SaL, and keep the model that validates best. The defaults are the paper's 24000
    /// steps of 36 at rate 2e-4.
    Train(Train),
    /// Answer questions, and write EvalAI's format in their order.
    Predict(Predict),
    /// Print the settings as TOML, after --config and --set.
    Settings,
}

#[derive(clap::Args)]
pub struct Train {
    /// TextVQA or ST-VQA questions to train on.
    #[arg(long, value_name = "Q.json")]
    train: PathBuf,
    /// Questions to validate on.
    #[arg(long, value_name = "Q.json")]
    val: PathBuf,
    /// Rosetta OCR for their images. Give several files if it is split.
    #[arg(long, value_name = "OCR.json", num_args = 1..)]
    ocr: Vec<PathBuf>,
    /// A T5 by Hugging Face id or folder, or an earlier SaL model to go on from.
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    #[command(flatten)]
    run: RunOptions,
}

#[derive(clap::Args)]
pub struct Predict {
    /// A folder that `sal vqa train` wrote.
    #[arg(long, value_name = "DIR")]
    model: String,
    /// TextVQA or ST-VQA questions.
    #[arg(long, value_name = "Q.json")]
    questions: PathBuf,
    /// Rosetta OCR for their images. Give several files if it is split.
    #[arg(long, value_name = "OCR.json", num_args = 1..)]
    ocr: Vec<PathBuf>,
    /// The predictions file to write.
    #[arg(long, value_name = "P.json")]
    out: PathBuf,
}

impl Command {
    pub fn run(self, common: &Common) -> Result<()> {
        match self {
            Self::Train(command) => command.run(common),
            Self::Predict(command) => command.run(common),
            Self::Settings => {
                let settings = common.overrides.apply(Settings::default())?;
                settings.check()?;
                Ok(write!(stdout(), "{}", toml::to_string(&settings)?)?)
            }
        }
    }
}

impl Train {
    /// `base` with the file, each `--set` and then the flags applied.
    fn settings(&self, common: &Common, base: Settings) -> Result<Settings> {
        let mut settings = common.overrides.apply(base)?;
        self.run.apply(common, &mut settings.train);
        settings.check()?;
        Ok(settings)
    }

    fn run(self, common: &Common) -> Result<()> {
        // Refuse a slip in the settings before reading any data.
        self.settings(common, Settings::default())?;
        let backend = common.device.open()?;
        let ocr = read_ocr(&self.ocr)?;
        let (train, val) = (read_records(&self.train, Some(&ocr))?, read_records(&self.val, Some(&ocr))?);
        require_answers(&self.train, &train)?;
        require_answers(&self.val, &val)?;

        // An earlier SaL model keeps its own settings, but not the recipe of its run.
        let files = ModelFiles::open(&self.model)?;
        let base = Settings { train: Default::default(), ..Settings::stored(&files)?.unwrap_or_default() };
        let sal = Sal::pretrained(&files, self.settings(common, base)?, &backend)?;
        let training = Training::new(&sal, &train, &val)?;
        let ([train, val], benchmark) = (training.summaries(), training.benchmark());
        eprintln!("train: {train}\nval: {val}");

        let mut progress = Progress::new("train", sal.settings().train.steps);
        let best = training.run(&self.run.out, |event| progress.show(event))?;
        drop(progress);
        let out = self.run.out.display();
        Ok(writeln!(
            stdout(),
            "{benchmark} accuracy {:.2} at step {}; the model is in {out}",
            best.score,
            best.step
        )?)
    }
}

impl Predict {
    fn run(self, common: &Common) -> Result<()> {
        super::check_output(&self.out, self.ocr.iter().chain([&self.questions]))?;
        let files = ModelFiles::open(&self.model)?;
        let settings = Settings::stored(&files)?.map(|stored| common.overrides.apply(stored)).transpose()?;
        let records = read_records(&self.questions, Some(&read_ocr(&self.ocr)?))?;
        let sal = Sal::load(&files, settings, &common.device.open()?)?;

        let mut progress = Progress::new("predict", records.len() as u64);
        let (answers, summary) = sal.answer(&records, |done| progress.advance(done))?;
        drop(progress);
        let pair =
            |(record, answer): (sal_data::Record, String)| Prediction { question_id: record.id, answer };
        write_predictions(&self.out, &records.into_iter().zip(answers).map(pair).collect::<Vec<_>>())?;
        eprintln!("{summary}\nwrote {}", self.out.display());
        Ok(())
    }
}
