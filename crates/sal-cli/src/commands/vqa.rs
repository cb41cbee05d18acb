//! `sal vqa`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use sal_cli::{Progress, QuantizeOption, SourceOptions};
use sal_data::{ModelFiles, Prediction, write_predictions};
use sal_vqa::{Sal, Settings, Training};

use super::Common;
use super::ask::Ask;
use super::recipe::RunOptions;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Fine-tune a T5 as SaL, and keep the model that validates best. The defaults are the paper's 24000
    /// steps of 36 at rate 2e-4.
    Train(Train),
    /// Answer questions, and write EvalAI's format in their order.
    Predict(Predict),
    /// Answer questions about one photo.
    Ask(Ask),
    /// Print the settings as TOML, after --config and --set.
    Settings,
}

#[derive(clap::Args)]
pub struct Train {
    /// Questions to train on, from TextVQA, ST-VQA, MMF or the hub. Several sets are trained on together.
    #[arg(long, value_name = "Q.json", required = true, num_args = 1..)]
    train: Vec<PathBuf>,
    /// Questions to validate on.
    #[arg(long, value_name = "Q.json")]
    val: PathBuf,
    #[command(flatten)]
    sources: SourceOptions,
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
    /// Questions from TextVQA, ST-VQA, MMF or the hub.
    #[arg(long, value_name = "Q.json")]
    questions: PathBuf,
    #[command(flatten)]
    sources: SourceOptions,
    /// The predictions file to write.
    #[arg(long, value_name = "P.json")]
    out: PathBuf,
    #[command(flatten)]
    quantize: QuantizeOption,
}

impl Command {
    pub fn run(self, common: &Common) -> Result<()> {
        match self {
            Self::Train(command) => command.run(common),
            Self::Predict(command) => command.run(common),
            Self::Ask(command) => command.run(common),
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
        let (backend, job) = self.run.join(common)?;
        let (train, val) = self.sources.sets(&self.train, &self.val)?;

        // An earlier SaL model keeps its own settings, but not the recipe of its run.
        let files = ModelFiles::open(&self.model)?;
        let earlier = Settings::stored(&files)?;
        let base = earlier.clone().unwrap_or_else(|| Settings::default().with_features_of(&train));
        let mut settings = self.settings(common, Settings { train: Default::default(), ..base })?;
        settings.record_inputs(&train, earlier.as_ref().map(|earlier| &earlier.inputs))?;

        let sal = Sal::pretrained(&files, settings, &backend)?;
        let training = Training::new(&sal, &train, &val)?;
        let (sets, measure) = (training.summaries(), format!("{} accuracy", training.benchmark()));
        job.run(sal.settings().train.steps, sets, &measure, |run, report| Ok(training.run(run, report)?))
    }
}

impl Predict {
    fn run(self, common: &Common) -> Result<()> {
        super::check_output(&self.out, self.sources.paths().chain([&self.questions]))?;
        let files = ModelFiles::open(&self.model)?;
        let settings = Settings::stored(&files)?.map(|stored| common.overrides.apply(stored)).transpose()?;
        let records = self.sources.records(&self.questions)?;
        let sal = Sal::load(&files, settings, &common.device.open_for_inference(self.quantize)?)?;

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
