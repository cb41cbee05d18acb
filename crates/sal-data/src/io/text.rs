//! Bytes to text.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::Encoding;

use crate::{DataError, Result};

/// The largest text or JSON file that is read: 4 GiB.
pub const MAX_FILE_BYTES: u64 = 4 << 30;

/// Reads UTF-8 text, or UTF-16 with a byte-order mark. The mark is dropped; line ends are kept.
///
/// # Errors
/// The file cannot be read, is larger than [`MAX_FILE_BYTES`], or has malformed bytes or NULs.
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    Ok(decode(path, &read_bytes(path)?)?.into_owned())
}

/// [`read_text`] for a file that is appended to. It ends at the first NUL, since a power cut may leave zeros in
/// place of what was not yet synced.
pub fn read_appended_text(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    let bytes = read_bytes(path)?;
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.split('\0').next().unwrap_or_default();
    check(path, text, encoding, malformed).map(|()| text.into())
}

/// The first bytes of a file, by which its format is known. A pipe has none, as they could not be put back.
pub(crate) fn peek(path: &Path) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    if path.is_file() {
        let read = File::open(path).and_then(|file| file.take(32).read_to_end(&mut start));
        read.map_err(|source| DataError::Read { path: path.into(), source })?;
    }
    Ok(start)
}

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    read_at_most(path, MAX_FILE_BYTES)?.ok_or_else(|| DataError::TooLarge { path: path.into() })
}

/// The bytes of a file or pipe, or `None` if there are more than `limit`.
pub fn read_at_most(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let failed = |source| DataError::Read { path: path.into(), source };
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    if size > limit {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize).map_err(|error| failed(error.into()))?;
    // A pipe reports no size, so the limit is also applied while reading.
    file.take(limit.saturating_add(1)).read_to_end(&mut bytes).map_err(failed)?;
    Ok((bytes.len() as u64 <= limit).then_some(bytes))
}

pub(crate) fn decode<'a>(path: &Path, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    check(path, &text, encoding, malformed).map(|()| text)
}

fn check(path: &Path, text: &str, encoding: &'static Encoding, malformed: bool) -> Result<()> {
    // Text has no NULs, but UTF-16 without its mark is full of them and can pass for UTF-8.
    match if malformed { text.find(char::REPLACEMENT_CHARACTER) } else { memchr::memchr(0, text.as_bytes()) }
    {
        None => Ok(()),
        Some(at) => {
            let line = 1 + text[..at].matches('\n').count();
            Err(DataError::Encoding { path: path.into(), line, encoding: encoding.name() })
        }
    }
}
