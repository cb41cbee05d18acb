//! Runs each stage of the figure-captioning paper with t5-small, and prints a row for each.
//!
//! ```sh
//! cargo run --example scicap_train    # generated figures
//! cargo run --example scicap_train -- --train train.json --val val.json
//! ```
//!
//! In a generated figure one fact of the caption is only in the OCR, and another is in a paragraph
//! that also speaks of other figures.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use sal_caption::{Captioner, InputSettings, Settings, Training, consensus, refine};
use sal_cli::{DeviceOptions, Overrides, Progress};
use sal_data::{
    Alternatives, Caption, Figure, ModelFiles, generated_figures, read_figures, require_captions,
};
use sal_metrics::score_captions;
use sal_refine::RefineSettings;
use sal_train::Recipe;

/// Runs the captioning paper's stages, on generated figures or on the files given.
#[derive(Parser)]
struct Args {
    /// Figures to train on, in the SciCap challenge's format.
    #[arg(long, requires = "val")]
    train: Option<PathBuf>,
    /// Figures to score.
    #[arg(long, requires = "train")]
    val: Option<PathBuf>,
    /// A T5, BART, Pegasus or PegasusX by Hugging Face id or folder.
    #[arg(long, default_value = "google-t5/t5-small")]
    model: String,
    /// A Llama chat model for refinement. Without one, sentences are extracted.
    #[arg(long)]
    refiner: Option<String>,
    /// Optimiser steps of each fine-tuning, of 8 figures each.
    #[arg(long, default_value_t = 100)]
    steps: u64,
    /// The training figures that BRIO gets candidates for, and sees once.
    #[arg(long, default_value_t = 160)]
    brio_figures: usize,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    overrides: Overrides,
}

/// The paper's ROUGE-2 and normalised ROUGE-2, with PegasusX-large on the whole challenge.
const PAPER: [(&str, f64, f64); 5] = [
    ("base", 0.28, 3.806),
    ("+ OCR", 0.27, 3.987),
    ("+ refinement", 0.27, 4.1),
    ("+ BRIO", 0.24, 4.08),
    ("consensus", 0.25, 4.49),
];

fn print_row(stage: &str, captions: &[Caption], figures: &[Figure]) -> Result<()> {
    let references = figures.iter().map(|figure| figure.caption.as_deref().unwrap_or_default());
    let s = score_captions(captions.iter().map(|caption| caption.caption.as_str()).zip(references))?;
    let [r1n, r2n] = [s.rouge1_normalized, s.rouge2_normalized].map(|score| score.unwrap_or(f64::NAN));
    let (_, paper_r2, paper_r2n) = PAPER.into_iter().find(|row| row.0 == stage).unwrap_or_default();
    println!(
        "{stage:<12} {:>6.3} {:>6.3} {:>6.3} {:>6.3} {r1n:>6.2} {r2n:>6.2} {:>6.1} {paper_r2:>10.2} {paper_r2n:>6.2}",
        s.bleu4, s.rouge1, s.rouge2, s.rouge_l, s.mean_length
    );
    Ok(())
}

fn captioned(path: &Path) -> Result<Vec<Figure>> {
    let figures = read_figures(path)?;
    require_captions(path, &figures)?;
    Ok(figures)
}

fn main() -> Result<()> {
    let args = Args::parse();
    let (train, val) = match (&args.train, &args.val) {
        (Some(train), Some(val)) => (captioned(train)?, captioned(val)?),
        _ => (generated_figures(800, 1), generated_figures(100, 2)),
    };
    let (backend, scratch) = (args.device.open()?, tempfile::tempdir()?);
    let refiner =
        RefineSettings { model: args.refiner.clone(), ..RefineSettings::default() }.open(backend.device())?;
    let [refined_train, refined_val] = [("train", &train), ("val", &val)].map(|(name, figures)| {
        let mut progress = Progress::new("refine", figures.len() as u64);
        anyhow::Ok(refine(&*refiner, figures, &scratch.path().join(name), |done| progress.advance(done))?)
    });
    let (refined_train, refined_val) = (refined_train?, refined_val?);

    // Every stage is scored at its last step, so the scored figures choose nothing. The few that
    // validation sees only guard against a collapse.
    let mut rows = Vec::new();
    println!("{:<12} BLEU-4    R-1    R-2    R-L  R-1-n  R-2-n length paper: R-2  R-2-n", "stage");
    let mut finish =
        |stage: &'static str, captioner: &Captioner, training: Training, val: &[Figure]| -> Result<()> {
            let mut progress = Progress::new(stage, captioner.settings().train.steps);
            training.run(scratch.path().join(stage), |event| progress.show(event))?;
            drop(progress);
            let captions = captioner.captions(val, |_| ())?;
            print_row(stage, &captions, val)?;
            rows.push(captions);
            Ok(())
        };
    let open = |model: &str, train: Recipe, ocr: bool| {
        Captioner::load(&ModelFiles::open(model)?, &backend, |settings| {
            let settings = args
                .overrides
                .apply(Settings { train: Recipe { validate_every: u32::MAX.into(), ..train }, ..settings })?;
            anyhow::Ok(Settings {
                input: InputSettings {
                    ocr_tokens: if ocr { settings.input.ocr_tokens } else { 0 },
                    ..settings.input
                },
                ..settings
            })
        })
    };
    let few = val.len().min(16);
    for (stage, ocr, train, val) in [
        ("base", false, &train, &val),
        ("+ OCR", true, &train, &val),
        ("+ refinement", true, &refined_train, &refined_val),
    ] {
        if stage == "+ OCR" && train.iter().all(|figure| figure.ocr.is_empty()) {
            continue;
        }
        let captioner =
            open(&args.model, Recipe { steps: args.steps, learning_rate: 1e-3, ..Settings::recipe() }, ocr)?;
        finish(stage, &captioner, Training::new(&captioner, train, &val[..few])?, val)?;
    }

    let ranked = &refined_train[..args.brio_figures.min(refined_train.len())];
    let recipe = Recipe { steps: ranked.len().div_ceil(2) as u64, ..Settings::brio_recipe() };
    let captioner = open(&scratch.path().join("+ refinement").to_string_lossy(), recipe, true)?;
    let mut progress = Progress::new("candidates", ranked.len() as u64);
    let candidates = captioner.candidates(ranked, |done| progress.advance(done))?;
    drop(progress);
    finish(
        "+ BRIO",
        &captioner,
        Training::brio(&captioner, ranked, &candidates, &refined_val[..few])?,
        &refined_val,
    )?;

    let alternatives = val.iter().enumerate().map(|(index, figure)| Alternatives {
        image_id: figure.id.clone(),
        captions: rows.iter().rev().map(|captions| captions[index].caption.clone()).collect(),
    });
    print_row("consensus", &consensus(alternatives.collect(), captioner.settings().length_floor), &val)
}
