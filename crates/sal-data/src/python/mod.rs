//! What Python programs store, read as data only: pickles, NumPy files and LMDB.
//!
//! Nothing here refers to the rest of the crate, so that the fuzzers in `fuzz/` can include it by path.

mod array;
mod de;
mod document;
pub(crate) mod lmdb;
pub(crate) mod npy;
mod pickle;
mod source;

use std::{fmt, io};

pub(crate) use document::{Document, Value};
pub(crate) use source::Source;

pub(crate) type Result<T> = std::result::Result<T, Fault>;

/// What is wrong with some bytes. The caller adds where they came from.
#[derive(Debug)]
pub(crate) struct Fault(String);

fn fault<T>(problem: impl Into<String>) -> Result<T> {
    Err(Fault(problem.into()))
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

impl serde::de::Error for Fault {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self(problem.to_string())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        fault.0
    }
}

/// An unsigned number of up to eight bytes, the least significant first.
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
