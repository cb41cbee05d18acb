//! A run of bytes, of which only the parts that are asked for need to be read.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use super::{Result, fault};

/// How much of a file is read at once when only a few bytes are asked for.
const WINDOW: u64 = 8 << 10;

pub(crate) struct Source {
    /// The first bytes, or all of them.
    head: Vec<u8>,
    /// The file that has the rest, and where in it the run starts.
    file: Option<(File, u64)>,
    len: u64,
}

impl From<Vec<u8>> for Source {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len() as u64, head: bytes, file: None }
    }
}

impl Source {
    /// A `part` of `file`, or all of it.
    pub(crate) fn open(file: File, part: Option<Range<u64>>) -> Result<Self> {
        let size = file.metadata()?.len();
        let Range { start, end } = part.unwrap_or(0..size);
        if end > size {
            return cut_off();
        }
        let mut source = Self { head: Vec::new(), file: Some((file, start)), len: end.saturating_sub(start) };
        source.head = source.read(0, source.len.min(WINDOW))?.into_owned();
        Ok(source)
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn starts_with(&self, magic: &[u8]) -> bool {
        self.head.starts_with(magic)
    }

    /// Fails unless there are `len` bytes from `at` on.
    pub(super) fn check(&self, at: u64, len: u64) -> Result<()> {
        if at.checked_add(len).is_some_and(|end| end <= self.len) { Ok(()) } else { cut_off() }
    }

    pub(super) fn read(&self, at: u64, len: u64) -> Result<Cow<'_, [u8]>> {
        self.check(at, len)?;
        match &self.file {
            Some((file, start)) if at + len > self.head.len() as u64 => {
                let (mut file, mut bytes) = (file, Vec::new());
                bytes.try_reserve_exact(len as usize).map_err(std::io::Error::from)?;
                bytes.resize(len as usize, 0);
                file.seek(SeekFrom::Start(start + at))?;
                file.read_exact(&mut bytes)?;
                Ok(bytes.into())
            }
            _ => Ok(self.head[at as usize..(at + len) as usize].into()),
        }
    }

    /// At least `len` bytes from `at` on, and as many more as come cheaply.
    pub(super) fn window(&self, at: u64, len: u64) -> Result<Cow<'_, [u8]>> {
        self.check(at, len)?;
        let held = (self.head.len() as u64).saturating_sub(at);
        self.read(at, if held >= len { held } else { len.max(WINDOW).min(self.len - at) })
    }
}

fn cut_off<T>() -> Result<T> {
    fault("it is cut off")
}
