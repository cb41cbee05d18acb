//! The `sal` binary, as users run it, on the tiny models of tests/fixtures.

mod caption;
mod extract;
mod generate;
mod ocr;
mod report;
mod runs;
mod score;
mod vqa;

use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;

/// A folder to run commands in.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// A command line, behind a launcher's own words. `@name` stands for a fixture.
    fn launched(&self, launcher: &[&str], line: &str) -> Command {
        let arguments =
            line.split_whitespace().map(|word| word.strip_prefix('@').map_or(word.into(), fixture));
        let program = [launcher, &[env!("CARGO_BIN_EXE_sal")]].concat();
        let mut command = Command::new(program[0]);
        command.args(&program[1..]).args(arguments).current_dir(self.0.path()).env("HF_HUB_OFFLINE", "1");
        command
    }

    fn command(&self, line: &str) -> Command {
        self.launched(&[], line)
    }

    fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Returns standard output.
    #[track_caller]
    fn succeeds(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The command must fail without a panic or a result, and mention each of `names`.
    #[track_caller]
    fn fails(&self, line: &str, names: &[&str]) {
        let output = self.run(line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(),
            "{line}: {output:?}"
        );
        assert!(names.iter().all(|name| message.contains(name)), "{line}: {message}");
    }
}

fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

#[test]
fn doctor_passes_on_the_cpu() {
    let report = Desk::new().succeeds("doctor --device cpu");
    assert!(report.lines().count() == 16 && report.lines().all(|line| line.starts_with("ok")), "{report}");
}

#[test]
#[cfg(not(any(feature = "cuda", feature = "metal")))]
fn a_device_that_is_not_there_is_an_error_with_its_fix() {
    let desk = Desk::new();
    desk.fails("doctor --device cuda", &["device cuda", "--features cuda"]);
    desk.fails("doctor --device metal", &["device metal", "--features metal"]);
    desk.fails("doctor --device cpu --precision bf16", &["bf16 needs CUDA"]);
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Desk::new().succeeds(&format!("completions {shell}")).contains("quantize"), "{shell}");
    }
}

#[test]
fn bench_reports_a_time() {
    let report = Desk::new().succeeds("bench attention --length 70 --heads 2 --runs 1 --json");
    assert!(serde_json::from_str::<serde_json::Value>(&report).unwrap()["seconds"].as_f64().unwrap() > 0.0);
}
