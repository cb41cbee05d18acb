//! `sal score`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, bail};
use sal_data::{Answered, join_predictions};
use sal_metrics::Benchmark;

use super::{Common, NoSettings};

#[derive(clap::Subcommand)]
pub enum Command {
    /// TextVQA's accuracy against ten answers, and ANLS.
    Textvqa(Files),
    /// ST-VQA's accuracy against any answer, and ANLS.
    Stvqa(Files),
}

#[derive(clap::Args)]
pub struct Files {
    /// The predictions: [{"question_id": .., "answer": ..}].
    #[arg(long, value_name = "P.json")]
    predictions: PathBuf,
    /// The questions with their answers.
    #[arg(long, value_name = "Q.json")]
    annotations: PathBuf,
    /// Print one JSON object, unrounded.
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self, common: &Common) -> Result<()> {
        common.overrides.apply(NoSettings {})?;
        let (benchmark, files) = match self {
            Self::Textvqa(files) => (Benchmark::TextVqa, files),
            Self::Stvqa(files) => (Benchmark::StVqa, files),
        };
        let answered = join_predictions(&files.predictions, &files.annotations)?;
        // Leaving one answer out of one leaves none, so every prediction would score zero.
        if let (Benchmark::TextVqa, Some(lone)) =
            (benchmark, answered.iter().find(|each| each.answers.len() == 1))
        {
            let path = files.annotations.display();
            bail!(
                "{path}: question {} has one answer, and TextVQA's accuracy needs several; use `sal score stvqa`",
                lone.id
            );
        }
        let scores = benchmark.score(answered.iter().map(Answered::as_pair))?;
        if files.json {
            writeln!(stdout(), "{}", serde_json::to_string(&scores)?)?;
        } else {
            writeln!(
                stdout(),
                "questions {}\naccuracy  {:.2}\nANLS      {:.4}",
                scores.count,
                scores.accuracy,
                scores.anls
            )?;
        }
        Ok(())
    }
}
