//! Loads questions with their OCR, objects and features. `benches/load.py` times it.
//!
//! ```text
//! load QUESTIONS [--ocr PATH]... [--ocr-features PATH]... [--objects PATH]... [--object-labels FILE]
//!      [--extracted DIR]... [--images DIR] [--predictions FILE] [--print]
//! ```
//!
//! It prints counts, or with `--print` each record as a line of JSON, or with `--predictions` their join.

use std::error::Error;
use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use sal_data::{Features, Images, Sources, Word, join_predictions};
use serde_json::{Value, json};

// As in the `sal` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    let chain = std::iter::successors(Some(&*error), |&error| error.source());
    eprintln!("error: {}", chain.map(ToString::to_string).collect::<Vec<_>>().join(": "));
    ExitCode::FAILURE
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args_os().skip(1);
    let questions = args.next().ok_or("name a questions file")?;
    let (mut sources, mut predictions, mut print) = (Sources::default(), None, false);
    while let Some(flag) = args.next() {
        let mut path = || args.next().map(PathBuf::from).ok_or(format!("{} needs a path", flag.display()));
        match flag.to_str() {
            Some("--ocr") => sources.ocr.push(path()?),
            Some("--ocr-features") => sources.ocr_features.push(path()?),
            Some("--objects") => sources.objects.push(path()?),
            Some("--object-labels") => sources.object_labels = Some(path()?),
            Some("--extracted") => sources.extracted.push(path()?),
            Some("--images") => sources.images = Some(path()?),
            Some("--predictions") => predictions = Some(path()?),
            Some("--print") => print = true,
            _ => return Err(format!("unknown option {}", flag.display()).into()),
        }
    }

    let mut out = BufWriter::new(stdout().lock());
    if let Some(predictions) = predictions {
        for row in join_predictions(predictions, questions)? {
            writeln!(out, "{}", json!([row.id.as_str(), row.prediction, row.answers]))?;
        }
        return Ok(out.flush()?);
    }
    let images = Images::open(&sources)?;
    let records = images.records(questions)?;
    if print {
        let boxed =
            |words: &[Word]| words.iter().map(|word| json!([word.text, word.bbox])).collect::<Value>();
        let values =
            |features: &Option<Features>| features.as_ref().map(|it| Ok(it.read()?.values)).transpose();
        for record in &records {
            let features: sal_data::Result<Vec<_>> =
                [&record.visual.ocr, &record.visual.objects].map(values).into_iter().collect();
            let row = json!({
                "id": record.id.as_str(),
                "question": record.question,
                "answers": record.answers,
                "words": boxed(&record.words),
                "objects": boxed(&record.objects),
                "features": features?,
            });
            writeln!(out, "{row}")?;
        }
    } else {
        let words: usize = records.iter().map(|record| record.words.len()).sum();
        writeln!(out, "{}", json!({"questions": records.len(), "words": words, "peak_mib": peak_mib()}))?;
    }
    // A trainer keeps its records to the end, so freeing them is no part of loading.
    std::mem::forget((images, records));
    Ok(out.flush()?)
}

/// The most memory that the process has held, where the system tells.
fn peak_mib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? >> 10)
}
