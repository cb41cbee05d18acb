//! The crate's behaviour as seen from outside, one module a topic.

mod captions;
mod damage;
mod extraction;
mod figures;
mod files;
mod formats;
mod images;
mod model;
mod predictions;
mod real;
mod records;
mod scenes;
mod tokenizer;

use std::error::Error;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};

/// A folder that is removed when the test ends.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn dir(&self) -> &Path {
        self.0.path()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    fn file_count(&self) -> usize {
        self.dir().read_dir().unwrap().count()
    }
}

/// A file that `tests/oracle/formats.py` wrote.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/fixtures/formats").join(name)
}

/// Asserts that `result` is an error whose chain of messages has each of `parts`.
#[track_caller]
fn assert_error(result: sal_data::Result<impl Debug>, parts: &[&str]) {
    let error = result.unwrap_err();
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    let message = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

fn seeded() -> Config {
    Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
