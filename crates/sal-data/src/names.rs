//! Finds an image among files that each name it their own way.
//!
//! One image may be `7`, `7.jpg`, `train/7` and `train/7.npy`. Two names agree if, without their
//! extensions, one is the other or ends it after a `/`, and if they do not name different kinds of image.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{DataError, Result};

/// Those of the formats that `sal` decodes.
pub(crate) const IMAGE_EXTENSIONS: [&str; 8] = ["jpg", "jpeg", "png", "bmp", "gif", "tif", "tiff", "webp"];
/// A name of more parts than this is matched whole, or by its last parts.
const MAX_PARTS: usize = 16;

#[derive(Debug, PartialEq)]
struct Name<'a> {
    stem: Cow<'a, str>,
    /// The kind of image, if the name tells.
    kind: Option<&'static str>,
}

impl<'a> Name<'a> {
    fn new(name: &'a str) -> Self {
        let without = |name: &'a str, extensions: &[&'static str]| {
            let (stem, found) = name.rsplit_once('.')?;
            Some((stem, *extensions.iter().find(|known| known.eq_ignore_ascii_case(found))?))
        };
        let name = without(name, &["npy", "json"]).map_or(name, |(stem, _)| stem);
        let (stem, kind) =
            without(name, &IMAGE_EXTENSIONS).map_or((name, None), |(stem, kind)| (stem, Some(kind)));
        let stem = stem.trim_start_matches("./").trim_start_matches(".\\");
        let stem = if stem.contains('\\') { stem.replace('\\', "/").into() } else { stem.into() };
        Self { stem, kind: kind.map(|kind| if kind == "jpeg" { "jpg" } else { &kind[..3] }) }
    }

    /// The stem without one leading folder or more.
    fn tails(&self) -> impl Iterator<Item = &str> {
        self.stem.rmatch_indices('/').take(MAX_PARTS).map(|(at, _)| &self.stem[at + 1..])
    }

    /// Whether this says all that `other` does.
    fn covers(&self, other: &Name) -> bool {
        (self.stem == other.stem || self.tails().any(|tail| tail == other.stem))
            && other.kind.is_none_or(|kind| self.kind == Some(kind))
    }

    fn agrees(&self, other: &Name) -> bool {
        let bare = |name: &Name| Name { stem: name.stem.to_string().into(), kind: None };
        (self.covers(&bare(other)) || other.covers(&bare(self))) && alike(self.kind, other.kind)
    }
}

fn alike(a: Option<&str>, b: Option<&str>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a == b)
}

#[derive(Debug)]
pub(crate) struct Entry<T> {
    pub name: String,
    pub file: Arc<Path>,
    pub value: T,
    kind: Option<&'static str>,
    /// The names that found this entry and say more than its own does.
    claims: Mutex<Vec<String>>,
}

impl<T> Entry<T> {
    /// An error about this image. `problem` is worded to follow its name.
    pub fn error(&self, problem: impl Into<String>) -> DataError {
        DataError::image(&self.file, &self.name, problem)
    }

    /// Fails if another image has taken this entry for its own, as `a/1.jpg` and `b/1.jpg` would take `1`.
    fn claim(&self, text: &str, name: &Name) -> Result<()> {
        if self.name == text || Name::new(&self.name).covers(name) {
            return Ok(());
        }
        let mut claims = self.claims.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(other) = claims.iter().find(|other| !Name::new(other).agrees(name)) {
            let (first, second) = (text.min(other).to_owned(), text.max(other).to_owned());
            return Err(DataError::AmbiguousEntry {
                path: self.file.to_path_buf(),
                name: self.name.clone(),
                first,
                second,
            });
        }
        if !claims.iter().any(|other| Name::new(other).covers(name)) {
            claims.push(text.to_owned());
        }
        Ok(())
    }
}

/// Things that each belong to one image.
#[derive(Debug)]
pub(crate) struct Names<T> {
    entries: Vec<Entry<T>>,
    by_stem: HashMap<Box<str>, Vec<usize>>,
    by_tail: HashMap<Box<str>, Vec<usize>>,
}

impl<T> Default for Names<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), by_stem: HashMap::new(), by_tail: HashMap::new() }
    }
}

impl<T> Names<T> {
    pub fn entries(&self) -> &[Entry<T>] {
        &self.entries
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn reserve(&mut self, more: usize) {
        self.entries.reserve(more);
        self.by_stem.reserve(more);
    }

    /// The first entry that has just this name, give or take its spelling.
    pub fn same(&self, name: &str) -> Option<&Entry<T>> {
        let name = Name::new(name);
        self.listed(&self.by_stem, &name.stem).find(|entry| entry.kind == name.kind)
    }

    pub fn insert(&mut self, text: String, file: Arc<Path>, value: T) {
        let (name, index) = (Name::new(&text), self.entries.len());
        for tail in name.tails() {
            self.by_tail.entry(tail.into()).or_default().push(index);
        }
        let Name { stem, kind } = name;
        self.by_stem.entry(stem.into()).or_default().push(index);
        self.entries.push(Entry { name: text, file, value, kind, claims: Mutex::default() });
    }

    fn listed<'a>(
        &'a self,
        index: &'a HashMap<Box<str>, Vec<usize>>,
        key: &str,
    ) -> impl Iterator<Item = &'a Entry<T>> + use<'a, T> {
        index.get(key).into_iter().flatten().map(|&index| &self.entries[index])
    }

    /// The entry for the first of an image's names that has one.
    ///
    /// The same spelling wins over the same stem, and that over other names that agree.
    ///
    /// # Errors
    /// Two entries fit equally well, or the one that fits was already found for another image.
    pub fn find<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Option<&Entry<T>>> {
        if self.is_empty() {
            return Ok(None);
        }
        for text in names {
            let name = Name::new(text);
            let stems = || self.listed(&self.by_stem, &name.stem);
            let fits = |entry: &&Entry<T>| alike(entry.kind, name.kind);
            let mut found = only(text, stems().filter(|entry| entry.name == text))?;
            if found.is_none() {
                found = only(text, stems().filter(fits))?;
            }
            if found.is_none() {
                let shorter = name.tails().flat_map(|tail| self.listed(&self.by_stem, tail));
                found = only(text, self.listed(&self.by_tail, &name.stem).chain(shorter).filter(fits))?;
            }
            if let Some(entry) = found {
                return entry.claim(text, &name).map(|()| Some(entry));
            }
        }
        Ok(None)
    }
}

fn only<'a, T>(image: &str, mut entries: impl Iterator<Item = &'a Entry<T>>) -> Result<Option<&'a Entry<T>>> {
    let (first, second) = (entries.next(), entries.next());
    let Some((first, second)) = first.zip(second) else { return Ok(first) };
    let [first, second] =
        [first, second].map(|entry| format!("{} (in {})", entry.name, entry.file.display()));
    Err(DataError::AmbiguousImage { image: image.into(), first, second })
}
