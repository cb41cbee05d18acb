//! Hashes that are the same on every machine and in every release.

use sha2::{Digest, Sha256};

/// SHA-256 over a list of parts, each preceded by its length so that no two lists run together.
#[derive(Default)]
pub(crate) struct Hasher(Sha256);

impl Hasher {
    pub(crate) fn part(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.number(bytes.as_ref().len() as u64).0.update(bytes);
        self
    }

    pub(crate) fn list(&mut self, parts: &[String]) -> &mut Self {
        parts.iter().fold(self.number(parts.len() as u64), Self::part)
    }

    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        self.0.update(number.to_le_bytes());
        self
    }

    /// The first 64 bits, in hexadecimal.
    pub(crate) fn finish(&mut self) -> String {
        self.0.finalize_reset()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
