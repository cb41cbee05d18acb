//! Writes that either replace a file whole or leave it alone.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{DataError, Result};

const DRAFT_PREFIX: &str = ".sal-";
const DRAFT_SUFFIX: &str = ".tmp";

/// Writes a file through a temporary one in the same folder, which is synced and then renamed.
///
/// If `write` or anything else fails, an earlier file at `path` stays whole. A new file gets the usual
/// permissions, and a replaced one keeps its own. A symbolic link is followed. A pipe or a device cannot be
/// replaced, so it is written directly. The folder must exist.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let path = dir.path().join("log.txt");
/// sal_data::write_atomic(&path, |out| writeln!(out, "done"))?;
/// assert_eq!(sal_data::read_lines(&path)?, ["done"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write_atomic(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    let written = Destination::prepare(path).and_then(|destination| match destination {
        Destination::Stream => fill(&OpenOptions::new().append(true).open(path)?, write),
        Destination::File { draft, target } => {
            fill(draft.as_file(), write)?;
            draft.as_file().sync_all()?;
            draft.persist(&target)?;
            // This makes the rename survive a power cut. Not every system can sync a folder.
            let _ = File::open(folder_of(&target)).and_then(|folder| folder.sync_all());
            Ok(())
        }
    });
    written.map_err(|source| DataError::Write { path: path.into(), source })
}

/// Fails now if [`write_atomic`] could not write `path`, and changes nothing. Call it before long work.
///
/// # Errors
/// `path` is a folder or a read-only file, or its folder is missing or takes no new files.
pub fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    Destination::prepare(path).map(drop).map_err(|source| DataError::Write { path: path.into(), source })
}

/// Whether a file of this name is one that [`write_atomic`] leaves behind if its process is killed.
pub(crate) fn is_draft(name: &str) -> bool {
    name.starts_with(DRAFT_PREFIX) && name.ends_with(DRAFT_SUFFIX)
}

enum Destination {
    /// `draft` deletes itself unless it is renamed to `target`.
    File {
        draft: NamedTempFile,
        target: PathBuf,
    },
    Stream,
}

impl Destination {
    fn prepare(path: &Path) -> io::Result<Self> {
        let names_folder = path.file_name().is_none() || path.to_string_lossy().ends_with(path::is_separator);
        if names_folder || path.is_dir() {
            return Err(io::Error::new(ErrorKind::IsADirectory, "it names a folder, not a file"));
        }
        // These name an open descriptor, even if the shell has pointed it at a file.
        if ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"]
            .iter()
            .any(|open| path.starts_with(open))
        {
            return Ok(Self::Stream);
        }
        match fs::metadata(path) {
            Ok(earlier) if !earlier.is_file() => Ok(Self::Stream),
            Ok(earlier) if earlier.permissions().readonly() => {
                Err(io::Error::new(ErrorKind::PermissionDenied, "the file is read-only"))
            }
            Ok(earlier) => {
                let target = fs::canonicalize(path)?;
                let draft = draft_in(folder_of(&target))?;
                // Some file systems have no permissions to set.
                let _ = draft.as_file().set_permissions(earlier.permissions());
                Ok(Self::File { draft, target })
            }
            Err(error) if error.kind() == ErrorKind::NotFound => match fs::read_link(path) {
                // Links in a circle give another error, so this ends.
                Ok(target) => Self::prepare(&folder_of(path).join(target)),
                Err(_) => Ok(Self::File { draft: draft_in(folder_of(path))?, target: path.into() }),
            },
            Err(error) => Err(error),
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn draft_in(folder: &Path) -> io::Result<NamedTempFile> {
    if !folder.is_dir() {
        return Err(io::Error::new(ErrorKind::NotFound, format!("there is no folder {}", folder.display())));
    }
    // tempfile's own way to create a file would make it private to its owner.
    tempfile::Builder::new()
        .prefix(DRAFT_PREFIX)
        .suffix(DRAFT_SUFFIX)
        .make_in(folder, |path| File::create_new(path))
}

fn fill(file: &File, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    write(&mut out)?;
    out.flush()
}
