//! The `sal` command. Progress goes to stderr and results to stdout.

mod commands;

use std::io::{ErrorKind, Write, stdout};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{Common, bench, caption, data, doctor, export, extract, generate, ocr, report, score, vqa};

/// Train and run models that answer questions about text in images, or caption figures.
#[derive(Parser)]
#[command(name = "sal", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Common options")]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    /// Train SaL, or answer questions with it.
    #[command(subcommand)]
    Vqa(vqa::Command),
    /// Train a figure captioner, or caption figures with it.
    #[command(subcommand)]
    Caption(caption::Command),
    /// Look over a data set before training on it.
    #[command(subcommand)]
    Data(data::Command),
    /// Write a trained model's backbone as transformers loads it.
    Export(export::Export),
    /// Find the words, objects and visual features in a folder of images, for `sal vqa`.
    Extract(extract::Extract),
    /// Print the text in images. It runs on the CPU.
    Ocr(ocr::Ocr),
    /// Score a predictions file.
    #[command(subcommand)]
    Score(score::Command),
    /// Write one HTML page about a run, a predictions file, or both.
    Report(report::Command),
    /// Print a text-to-text model's output for each line of a file.
    Generate(generate::Generate),
    /// Time a kernel, a training step or decoding.
    Bench(bench::Bench),
    /// Check that a device computes what the CPU reference does.
    Doctor,
    /// Print a script that makes a shell complete sal's commands and options.
    Completions { shell: clap_complete::Shell },
}

/// What to lower when a training step does not fit.
const PASS: &str = "train.tokens_per_pass, or set train.recompute=true";

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if it cannot write, as into a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sal", &mut script);
    Ok(stdout().write_all(&script)?)
}

fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let (result, sizes) = match command {
        Command::Vqa(command @ vqa::Command::Train(_)) => (command.run(&common), PASS),
        Command::Vqa(command) => (command.run(&common), "tss.ocr_tokens"),
        Command::Caption(command @ (caption::Command::Train { .. } | caption::Command::Brio { .. })) => {
            (command.run(&common), PASS)
        }
        Command::Caption(command) => (command.run(&common), "input.paragraph_tokens"),
        Command::Data(command) => (command.run(&common), ""),
        Command::Export(command) => (command.run(&common), ""),
        Command::Extract(command) => (command.run(&common), "what other programs hold"),
        Command::Ocr(command) => (command.run(&common), "max_pixels"),
        Command::Score(command) => (command.run(&common), ""),
        Command::Report(command) => (command.run(&common), ""),
        Command::Generate(command) => {
            (command.run(&common), "--max-new-tokens, or the length of the longest line")
        }
        Command::Bench(command) => (command.run(&common), "--batch or --length"),
        Command::Doctor => (doctor::run(&common), "what other programs hold"),
        Command::Completions { shell } => (completions(shell), ""),
    };
    match result.map_err(|error| sal_cli::explain_out_of_memory(error, sizes)) {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen all that it wants.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
