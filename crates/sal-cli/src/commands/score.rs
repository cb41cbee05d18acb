//! `sal score`.

use std::fmt::Arguments;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use sal_data::{Answered, Captioned, join_captions, join_predictions, read_lines};
use sal_metrics::{
    Benchmark, CaptionScores, MAX_ANSWER_CHARS, MAX_TEXT_BYTES, MetricsError, Rouge, Scores, mean_rouge,
    score_captions,
};

use super::{Common, NoSettings};

#[derive(clap::Subcommand)]
pub enum Command {
    /// TextVQA's accuracy against ten answers, and ANLS.
    Textvqa(Files),
    /// ST-VQA's accuracy against any answer, and ANLS.
    Stvqa(Files),
    /// The SciCap challenge's raw and normalised ROUGE, BLEU-4 and mean length.
    Scicap(CaptionFiles),
    /// Mean ROUGE-1, ROUGE-2 and ROUGE-L F1, with stemming, over the lines of two files.
    Rouge(LineFiles),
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

#[derive(clap::Args)]
pub struct CaptionFiles {
    /// The submission: [{"image_id": .., "caption": ..}].
    #[arg(long, value_name = "P.json")]
    predictions: PathBuf,
    /// The figures with their captions, in the challenge's format.
    #[arg(long, value_name = "A.json")]
    annotations: PathBuf,
    /// Print one JSON object, unrounded.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct LineFiles {
    /// A text file with one prediction a line. A blank line is an empty prediction.
    #[arg(long, value_name = "LINES")]
    predictions: PathBuf,
    /// A text file with the reference for each of those lines.
    #[arg(long, value_name = "LINES")]
    references: PathBuf,
    /// Print one JSON object, unrounded.
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self, common: &Common) -> Result<()> {
        common.overrides.apply(NoSettings {})?;
        match self {
            Self::Textvqa(files) => files.score(Benchmark::TextVqa),
            Self::Stvqa(files) => files.score(Benchmark::StVqa),
            Self::Scicap(files) => files.score(),
            Self::Rouge(files) => files.score(),
        }
    }
}

impl Files {
    fn score(self, benchmark: Benchmark) -> Result<()> {
        let answered = join_predictions(&self.predictions, &self.annotations)?;
        let question =
            |index: usize| format!("{}: question {}", self.annotations.display(), answered[index].id);
        if let Some(lone) = benchmark.unscorable(answered.iter().map(|each| each.answers.len())) {
            bail!(
                "{} has one answer, and TextVQA's accuracy needs several; use `sal score stvqa`",
                question(lone)
            );
        }
        let scores = match benchmark.score(answered.iter().map(Answered::as_pair)) {
            Err(MetricsError::AnswerTooLong { index }) => {
                bail!("{} has an answer longer than {MAX_ANSWER_CHARS} characters", question(index))
            }
            scores => scores?,
        };
        let Scores { count, accuracy, anls } = scores;
        report(
            self.json,
            &scores,
            format_args!("questions {count}\naccuracy  {accuracy:.2}\nANLS      {anls:.4}"),
        )
    }
}

impl CaptionFiles {
    fn score(self) -> Result<()> {
        let captioned = join_captions(&self.predictions, &self.annotations)?;
        for Captioned { id, prediction, reference } in &captioned {
            check_size(prediction, &self.predictions, format_args!("the caption of image {id}"))?;
            check_size(reference, &self.annotations, format_args!("the caption of image {id}"))?;
        }
        let scores = score_captions(captioned.iter().map(Captioned::as_pair))?;
        let rouge = [
            ('1', scores.rouge1, scores.rouge1_normalized),
            ('2', scores.rouge2, scores.rouge2_normalized),
            ('L', scores.rouge_l, scores.rouge_l_normalized),
        ];
        let rouge = rouge.map(|(kind, raw, normalized)| {
            let normalized =
                normalized.map_or("undefined at this length".into(), |score| format!("{score:.3}"));
            format!("ROUGE-{kind}     {raw:.4}  normalised {normalized}\n")
        });
        let (rouge, CaptionScores { count, bleu4, mean_length, .. }) = (rouge.concat(), scores);
        let text =
            format_args!("captions    {count}\n{rouge}BLEU-4      {bleu4:.4}\nmean length {mean_length:.2}");
        report(self.json, &scores, text)
    }
}

impl LineFiles {
    fn score(self) -> Result<()> {
        let (predictions, references) = (texts(&self.predictions)?, texts(&self.references)?);
        let count = predictions.len().min(references.len());
        // Blank lines past the end of the other file are an editor's doing, and pair with nothing.
        ensure!(
            predictions[count..].iter().chain(&references[count..]).all(|line| line.trim().is_empty()),
            "the line counts differ: {} in {} and {} in {}; blank lines count too",
            predictions.len(),
            self.predictions.display(),
            references.len(),
            self.references.display()
        );
        let scores = mean_rouge(predictions.iter().zip(&references).map(|(a, b)| (a.as_str(), b.as_str())))?;
        let Rouge { rouge1, rouge2, rouge_l } = scores;
        let text =
            format_args!("pairs   {count}\nROUGE-1 {rouge1:.4}\nROUGE-2 {rouge2:.4}\nROUGE-L {rouge_l:.4}");
        report(self.json, &scores, text)
    }
}

fn texts(path: &Path) -> Result<Vec<String>> {
    let lines = read_lines(path)?;
    ensure!(!lines.is_empty(), "{} holds no lines", path.display());
    Ok(lines)
}

/// The scorer's own limit, checked where the file and the record can still be named.
fn check_size(text: &str, path: &Path, record: Arguments) -> Result<()> {
    let limit = MAX_TEXT_BYTES >> 20;
    ensure!(
        text.len() <= MAX_TEXT_BYTES,
        "{}: {record} is longer than the limit of {limit} MiB",
        path.display()
    );
    Ok(())
}

fn report(json: bool, scores: &impl serde::Serialize, text: Arguments) -> Result<()> {
    let report = if json { serde_json::to_string(scores)? } else { text.to_string() };
    Ok(writeln!(stdout(), "{report}")?)
}
