//! The `sal` command. Progress goes to stderr and results to stdout.

mod commands;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{Common, bench, caption, doctor, generate, score, vqa};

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
    /// Score a predictions file.
    #[command(subcommand)]
    Score(score::Command),
    /// Print a text-to-text model's output for each line of a file.
    Generate(generate::Generate),
    /// Time a kernel, a training step or decoding, on random weights.
    Bench(bench::Bench),
    /// Check that a device computes what the CPU reference does.
    Doctor,
}

fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let (result, sizes) = match command {
        Command::Vqa(command @ vqa::Command::Train(_)) => {
            (command.run(&common), "--batch-size, or tss.ocr_tokens")
        }
        Command::Vqa(command) => (command.run(&common), "tss.ocr_tokens"),
        Command::Caption(command) => (command.run(&common), "--batch-size, or input.paragraph_tokens"),
        Command::Score(command) => (command.run(&common), ""),
        Command::Generate(command) => {
            (command.run(&common), "--max-new-tokens, or the length of the longest line")
        }
        Command::Bench(command) => (command.run(&common), "--batch or --length"),
        Command::Doctor => (doctor::run(&common), "what other programs hold"),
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
