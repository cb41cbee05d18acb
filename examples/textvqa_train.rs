//! Fine-tunes t5-small as SaL, then prints its accuracy and a few answers.
//!
//! ```sh
//! cargo run --example textvqa_train    # generated scenes
//! cargo run --example textvqa_train -- --train train.json --val val.json --ocr ocr.json
//! ```
//!
//! Each scene has ten words at random places and asks which is nearest to one of them. The words
//! come in random order, so only their boxes can tell.

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use sal_cli::{DeviceOptions, Overrides, Progress, QuestionOptions, explain_out_of_memory};
use sal_data::ModelFiles;
use sal_train::Recipe;
use sal_vqa::{Sal, Settings, Training};

/// Fine-tunes a T5 as SaL, on generated scenes or on the files given.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    questions: QuestionOptions,
    /// A T5 by Hugging Face id or folder.
    #[arg(long, default_value = "google-t5/t5-small")]
    model: String,
    /// Optimiser steps, of 16 questions each.
    #[arg(long)]
    steps: Option<u64>,
    /// A new folder in which to keep the model.
    #[arg(long)]
    out: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    overrides: Overrides,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (train, val) = args.questions.sets([3200, 500])?;

    let recipe = Recipe { steps: 200, batch_size: 16, learning_rate: 5e-4, ..Recipe::default() };
    let mut settings =
        args.overrides.apply(Settings { train: recipe, ..Settings::default() }.with_features_of(&train))?;
    settings.train.steps = args.steps.unwrap_or(settings.train.steps);
    settings.record_inputs(&train, None)?;

    let backend = args.device.open()?;
    let sal = Sal::pretrained(&ModelFiles::open(&args.model)?, settings, &backend)?;
    let scratch = tempfile::tempdir()?;
    let out = args.out.as_deref().unwrap_or(scratch.path());

    let mut progress = Progress::new("train", sal.settings().train.steps);
    let best = Training::new(&sal, &train, &val)?.run(out, |event| progress.show(event));
    let best = best.map_err(|error| explain_out_of_memory(error.into(), "train.tokens_per_pass"))?;
    drop(progress);
    println!("accuracy {:.1} on {} new questions", best.score, val.len());

    let shown = &val[..val.len().min(5)];
    let trained = Sal::load(&ModelFiles::open(&out.to_string_lossy())?, None, &backend.for_inference(None)?)?;
    let (answers, _) = trained.answer(shown, |_| ())?;
    for (record, answer) in shown.iter().zip(answers) {
        println!("{} {answer} (expected {})", record.question, record.answers[0]);
    }
    Ok(())
}
