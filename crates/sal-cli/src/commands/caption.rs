//! `sal caption`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use sal_caption::{
    Captioner, DEFAULT_MODEL, Settings, Training, consensus, read_candidates, refine, write_candidates,
};
use sal_cli::{Progress, QuantizeOption};
use sal_data::{
    Figure, ModelFiles, join_submissions, read_figures, require_captions, write_captions, write_figures,
};
use sal_metrics::NormalizedRouge2;
use sal_refine::RefineSettings;

use super::Common;
use super::recipe::RunOptions;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Read the text in each figure's image, and write the figures again with it as their OCR.
    Ocr(super::ocr::Figures),
    /// Shorten each paragraph to what it says about its figure, and write the figures again.
    Refine(Refine),
    /// Fine-tune a summariser, and keep the model that validates best. The defaults are 125000 steps
    /// of 8 at rate 5e-5.
    Train {
        /// A PegasusX, Pegasus, BART or T5 by Hugging Face id or folder.
        #[arg(long, value_name = "ID_OR_DIR", default_value = DEFAULT_MODEL)]
        model: String,
        #[command(flatten)]
        sets: Sets,
    },
    /// Write BRIO's candidates for each figure, by diverse beam search.
    Candidates(Apply),
    /// Teach a trained captioner to rank its candidates. The defaults are 24000 steps of 2 at rate 1e-5.
    Brio {
        /// A folder that `sal caption train` wrote.
        #[arg(long, value_name = "DIR")]
        model: String,
        /// What `sal caption candidates` wrote for the training figures.
        #[arg(long, value_name = "C.json")]
        candidates: PathBuf,
        #[command(flatten)]
        sets: Sets,
    },
    /// Caption figures, and write the challenge's submission format in their order.
    Predict(Apply),
    /// For each figure, pick the caption that agrees most with the other submissions'.
    Fuse {
        /// Submissions for the same figures. A tie goes to the earlier one.
        #[arg(value_name = "P.json", required = true, num_args = 2..)]
        submissions: Vec<PathBuf>,
        /// The submission to write.
        #[arg(long, value_name = "P.json")]
        out: PathBuf,
    },
    /// Print the settings as TOML, after --config and --set.
    Settings,
}

#[derive(clap::Args)]
pub struct Refine {
    /// Figures in the SciCap challenge's format.
    #[arg(long, value_name = "F.json")]
    figures: PathBuf,
    /// A Llama chat model by Hugging Face id or folder. Without one, the sentences that name the
    /// figure are kept, with their neighbours.
    #[arg(long, value_name = "ID_OR_DIR")]
    model: Option<String>,
    /// The figures file to write. Results go to OUT.jsonl as they come, and a rerun goes on from there.
    #[arg(long, value_name = "OUT")]
    out: PathBuf,
}

#[derive(clap::Args)]
pub struct Sets {
    /// Figures to train on, in the SciCap challenge's format.
    #[arg(long, value_name = "F.json")]
    train: PathBuf,
    /// Figures to validate on.
    #[arg(long, value_name = "F.json")]
    val: PathBuf,
    #[command(flatten)]
    run: RunOptions,
}

#[derive(clap::Args)]
pub struct Apply {
    /// A folder that `sal caption train` or `sal caption brio` wrote.
    #[arg(long, value_name = "DIR")]
    model: String,
    /// Figures in the SciCap challenge's format.
    #[arg(long, value_name = "F.json")]
    figures: PathBuf,
    /// The file to write.
    #[arg(long, value_name = "OUT.json")]
    out: PathBuf,
    #[command(flatten)]
    quantize: QuantizeOption,
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct FuseSettings {
    length_floor: NormalizedRouge2,
}

impl Command {
    pub fn run(self, common: &Common) -> Result<()> {
        match self {
            Self::Ocr(command) => command.run(common),
            Self::Refine(command) => command.run(common),
            Self::Train { model, sets } => sets.train(common, &model, None),
            Self::Brio { model, candidates, sets } => sets.train(common, &model, Some(candidates)),
            Self::Candidates(apply) => {
                let (captioner, figures, mut progress) = apply.open(common, "candidates")?;
                Ok(write_candidates(
                    &apply.out,
                    &captioner.candidates(&figures, |done| progress.advance(done))?,
                )?)
            }
            Self::Predict(apply) => {
                let (captioner, figures, mut progress) = apply.open(common, "predict")?;
                Ok(write_captions(&apply.out, &captioner.captions(&figures, |done| progress.advance(done))?)?)
            }
            Self::Fuse { submissions, out } => {
                let settings = common.overrides.apply(FuseSettings::default())?;
                super::check_output(&out, &submissions)?;
                Ok(write_captions(out, &consensus(join_submissions(submissions)?, settings.length_floor))?)
            }
            Self::Settings => {
                let settings = common.overrides.apply(Settings::default())?;
                settings.check()?;
                Ok(write!(stdout(), "{}", toml::to_string(&settings)?)?)
            }
        }
    }
}

impl Refine {
    fn run(self, common: &Common) -> Result<()> {
        let mut settings = common.overrides.apply(RefineSettings::default())?;
        settings.model = self.model.or(settings.model);
        super::check_output(&self.out, [&self.figures])?;
        let figures = read_figures(&self.figures)?;
        let refiner = settings.open(common.device.open()?.device())?;
        let mut progress = Progress::new("refine", figures.len() as u64);
        let journal = self.out.with_added_extension("jsonl");
        Ok(write_figures(&self.out, &refine(&*refiner, &figures, &journal, |done| progress.advance(done))?)?)
    }
}

impl Sets {
    fn train(self, common: &Common, model: &str, candidates: Option<PathBuf>) -> Result<()> {
        // A trained model keeps its own settings, but not the recipe of its run.
        let adjust = |settings: Settings| -> Result<Settings> {
            let train = if candidates.is_some() { Settings::brio_recipe() } else { Settings::recipe() };
            let mut settings = common.overrides.apply(Settings { train, ..settings })?;
            self.run.apply(common, &mut settings.train);
            Ok(settings)
        };
        // Refuse a slip in the settings before reading any data.
        adjust(Settings::default())?.train.check()?;
        let (backend, job) = self.run.join(common)?;
        let (train, val) = (read_figures(&self.train)?, read_figures(&self.val)?);
        require_captions(&self.train, &train)?;
        require_captions(&self.val, &val)?;

        let captioner = Captioner::load(&ModelFiles::open(model)?, &backend, adjust)?;
        let training = match &candidates {
            Some(path) => Training::brio(&captioner, &train, &read_candidates(path)?, &val)
                .with_context(|| path.display().to_string())?,
            None => Training::new(&captioner, &train, &val)?,
        };
        let (steps, sets, measure) =
            (captioner.settings().train.steps, training.summaries(), training.measure());
        job.run(steps, sets, measure, |run, report| Ok(training.run(run, report)?))
    }
}

impl Apply {
    fn open(&self, common: &Common, what: &'static str) -> Result<(Captioner, Vec<Figure>, Progress)> {
        super::check_output(&self.out, [&self.figures])?;
        let figures = read_figures(&self.figures)?;
        let adjust = |settings| -> Result<Settings> {
            let mut settings: Settings = common.overrides.apply(settings)?;
            settings.search.seed = common.seed.unwrap_or(settings.search.seed);
            Ok(settings)
        };
        let (files, backend) =
            (ModelFiles::open(&self.model)?, common.device.open_for_inference(self.quantize)?);
        let captioner = Captioner::load(&files, &backend, adjust)?;
        let progress = Progress::new(what, figures.len() as u64);
        Ok((captioner, figures, progress))
    }
}
