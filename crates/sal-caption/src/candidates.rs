//! The file of BRIO's candidates: `[{"image_id": .., "candidates": [..]}]`.

use std::path::Path;

use sal_data::{Id, read_json, write_atomic};
use serde::{Deserialize, Serialize};

use crate::Result;

/// Several captions for one figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidates {
    /// The figure.
    pub image_id: Id,
    /// In any order.
    pub candidates: Vec<String>,
}

/// Reads a file of candidates.
pub fn read_candidates(path: impl AsRef<Path>) -> Result<Vec<Candidates>> {
    Ok(read_json(path)?)
}

/// Writes a file of candidates, whole or not at all.
pub fn write_candidates(path: impl AsRef<Path>, candidates: &[Candidates]) -> Result<()> {
    Ok(write_atomic(path, |out| Ok(serde_json::to_writer(out, candidates)?))?)
}
