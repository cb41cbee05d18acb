//! Bytes to text.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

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

/// Reads a file as [`read_text`] does and splits it at LF, CRLF or CR.
///
/// Blank lines are kept. A line end at the very end of the file starts no further line.
pub fn read_lines(path: impl AsRef<Path>) -> Result<Vec<String>> {
    Ok(lines(&read_text(path)?))
}

pub(crate) fn lines(text: &str) -> Vec<String> {
    text.replace("\r\n", "\n").split_terminator(['\n', '\r']).map(str::to_owned).collect()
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
    let failed = |source| DataError::Read { path: path.into(), source };
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    if size > MAX_FILE_BYTES {
        return Err(DataError::TooLarge { path: path.into() });
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize).map_err(|error| failed(error.into()))?;
    // A pipe reports no size, so the limit is also applied while reading.
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(DataError::TooLarge { path: path.into() });
    }
    Ok(bytes)
}

pub(crate) fn decode<'a>(path: &Path, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    // Text has no NULs, but UTF-16 without its mark is full of them and can pass for UTF-8.
    match if malformed { text.find(char::REPLACEMENT_CHARACTER) } else { memchr::memchr(0, text.as_bytes()) }
    {
        None => Ok(text),
        Some(at) => {
            let line = 1 + text[..at].matches('\n').count();
            Err(DataError::Encoding { path: path.into(), line, encoding: encoding.name() })
        }
    }
}
