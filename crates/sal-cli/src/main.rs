//! The `sal` command. Progress goes to stderr and results to stdout.

mod commands;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use commands::{Common, bench, generate, score, vqa};

/// Train and run models that answer questions about text in images.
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
    /// Score a predictions file.
    #[command(subcommand)]
    Score(score::Command),
    /// Print a text-to-text model's output for each line of a file.
    Generate(generate::Generate),
    /// Time a kernel, a training step or decoding, on random weights.
    Bench(bench::Bench),
}

fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let result = match command {
        Command::Vqa(command) => command.run(&common),
        Command::Score(command) => command.run(&common),
        Command::Generate(command) => command.run(&common),
        Command::Bench(command) => command.run(&common),
    };
    match result {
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
