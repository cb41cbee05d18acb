//! The files below a folder.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::{DataError, Result};

/// A file, and its path from the folder that was searched, with `/` between the parts.
pub(crate) type Listed = (String, PathBuf);

/// The files at any depth that have one of `extensions`, in any case, sorted by name.
///
/// Hidden files and folders are left out. Links are followed, but each folder is entered once, by its own
/// name if it has one here, and a link to a folder that contains `root` is not followed.
pub(crate) fn files(root: &Path, extensions: &[&str]) -> Result<Vec<Listed>> {
    let failed = |path: &Path, source| DataError::Read { path: path.into(), source };
    let real = |path: &Path| fs::canonicalize(path).map_err(|source| failed(path, source));
    let mut entered: HashSet<PathBuf> = real(root)?.ancestors().skip(1).map(Path::to_path_buf).collect();
    let (mut folders, mut files) = (VecDeque::from([root.to_path_buf()]), Vec::new());
    while let Some(folder) = folders.pop_front() {
        if !entered.insert(real(&folder)?) {
            continue;
        }
        let entries = fs::read_dir(&folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
        let mut entries = entries.map_err(|source| failed(&folder, source))?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries.iter().filter(|entry| !is_hidden(&entry.file_name())) {
            let path = entry.path();
            let kind = entry.file_type().map_err(|source| failed(&path, source))?;
            let wanted = |found: &OsStr| extensions.iter().any(|known| found.eq_ignore_ascii_case(known));
            if kind.is_dir() {
                folders.push_front(path);
            } else if kind.is_symlink() && path.is_dir() {
                folders.push_back(path);
            } else if (kind.is_file() || kind.is_symlink()) && path.extension().is_some_and(wanted) {
                files.push((name(&path, path.strip_prefix(root).unwrap_or(&path))?, path));
            }
        }
    }
    files.sort_unstable();
    Ok(files)
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// A file that was given alone, named as it would be in its folder.
pub(crate) fn single(path: &Path) -> Result<Listed> {
    Ok((name(path, path.file_name().unwrap_or_default().as_ref())?, path.into()))
}

fn name(path: &Path, relative: &Path) -> Result<String> {
    let parts: Option<Vec<&str>> = relative.iter().map(OsStr::to_str).collect();
    parts.map(|parts| parts.join("/")).ok_or_else(|| DataError::format(path, "its name is not valid Unicode"))
}
