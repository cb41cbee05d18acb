//! What a report is made from, and the page around its sections.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use sal_data::{Answered, Captioned, Id};
use sal_metrics::{Benchmark, MetricsError};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::answers::Answers;
use crate::bias::HeatMaps;
use crate::captions::Captions;
use crate::run::Training;
use crate::view::file_name;
use crate::{Cause, ReportError, Result, Run, Scene};

/// The default of [`Report::examples`].
pub const DEFAULT_EXAMPLES: usize = 12;

/// The most examples on a page.
pub const MAX_EXAMPLES: usize = 1000;

/// A name that ends in `.html` is what turns escaping on.
const TEMPLATES: [(&str, &str); 6] = [
    ("page.html", include_str!("../templates/page.html")),
    ("parts.html", include_str!("../templates/parts.html")),
    ("training.html", include_str!("../templates/training.html")),
    ("bias.html", include_str!("../templates/bias.html")),
    ("answers.html", include_str!("../templates/answers.html")),
    ("captions.html", include_str!("../templates/captions.html")),
];
const STYLE: &str = include_str!("../templates/style.css");

/// Everything that a page shows. It needs a run, predictions or both.
#[derive(Clone, Debug)]
pub struct Report {
    /// Gives the curves and the heat maps.
    pub run: Option<Run>,
    /// Gives the scores and the examples.
    pub predictions: Option<Predictions>,
    /// The most examples to show, up to [`MAX_EXAMPLES`]. Scores always cover the whole set.
    pub examples: usize,
}

/// A predictions file, joined with its annotations.
#[derive(Clone, Debug)]
pub struct Predictions {
    /// The predictions' path. Errors give all of it, and the page only its last part.
    pub file: PathBuf,
    /// The annotations' path, likewise.
    pub annotations: PathBuf,
    /// What the two files hold.
    pub results: Results,
}

/// Predictions beside their references.
#[derive(Clone, Debug)]
pub enum Results {
    /// Answers to questions.
    Answers {
        /// From [`join_predictions`](sal_data::join_predictions).
        answered: Vec<Answered>,
        /// Whose accuracy to report. `None` is TextVQA's if most questions have ten answers, else ST-VQA's.
        benchmark: Option<Benchmark>,
    },
    /// Captions of figures, from [`join_captions`](sal_data::join_captions).
    Captions(Vec<Captioned>),
}

#[derive(Default, Serialize)]
struct Page {
    title: String,
    /// Each input's role and name.
    sources: Vec<(&'static str, String)>,
    style: String,
    style_hash: String,
    version: &'static str,
    training: Option<Training>,
    bias: Option<HeatMaps>,
    answers: Option<Answers>,
    captions: Option<Captions>,
}

impl Default for Report {
    fn default() -> Self {
        Self { run: None, predictions: None, examples: DEFAULT_EXAMPLES }
    }
}

impl Report {
    /// The page, which is the same for the same input.
    ///
    /// `scene` is called, from several threads, with the id of each question or figure that the page shows.
    pub fn render(&self, scene: impl Fn(&Id) -> std::result::Result<Scene, Cause> + Sync) -> Result<String> {
        if self.examples > MAX_EXAMPLES {
            return Err(ReportError::TooManyExamples(self.examples));
        }
        let scene = |id: &Id| scene(id).map_err(|source| ReportError::Example { id: id.clone(), source });
        let mut page = Page::new();
        if let Some(run) = &self.run {
            page.sources.push(("Run", file_name(&run.folder)));
            page.training = Training::new(run)?;
            page.bias = run.bias.as_ref().map(|bias| HeatMaps::new(bias, &run.folder)).transpose()?;
        }
        match &self.predictions {
            Some(files) => {
                page.sources.push(("Predictions", file_name(&files.file)));
                page.sources.push(("Annotations", file_name(&files.annotations)));
                match &files.results {
                    Results::Answers { answered, benchmark } => {
                        page.answers = Some(Answers::new(files, answered, *benchmark, self.examples, &scene)?)
                    }
                    Results::Captions(captioned) => {
                        page.captions = Some(Captions::new(files, captioned, self.examples, &scene)?)
                    }
                }
            }
            None if page.training.is_none() && page.bias.is_none() => return Err(ReportError::Empty),
            None => {}
        }
        page.title = page.sources[0].1.clone();
        page.render()
    }
}

impl Predictions {
    /// The scorer's error, with the files and the record that it is about.
    pub(crate) fn unscored(&self, source: MetricsError) -> ReportError {
        use MetricsError::{AnswerTooLong, NoAnswers, TextTooLong};
        let record = match (&source, &self.results) {
            (NoAnswers { index } | AnswerTooLong { index }, Results::Answers { answered, .. }) => {
                format!("question {} of ", answered[*index].id)
            }
            (TextTooLong { index }, Results::Captions(captioned)) => {
                format!("image {} of ", captioned[*index].id)
            }
            _ => String::new(),
        };
        ReportError::Score { record, file: self.file.clone(), annotations: self.annotations.clone(), source }
    }
}

impl Page {
    fn new() -> Self {
        // The policy admits one style sheet, by the hash of its text as parsed, which has no carriage returns.
        let style = STYLE.replace('\r', "");
        let style_hash = BASE64_STANDARD.encode(Sha256::digest(&style));
        Self { style, style_hash, version: env!("CARGO_PKG_VERSION"), ..Self::default() }
    }

    fn render(&self) -> Result<String> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_undefined_behavior(UndefinedBehavior::Strict);
        for (name, source) in TEMPLATES {
            jinja.add_template(name, source)?;
        }
        Ok(jinja.get_template("page.html")?.render(Serde(self))? + "\n")
    }
}
