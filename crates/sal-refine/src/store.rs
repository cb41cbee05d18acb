//! Results in a JSONL file that grows as they come, so that an interrupted run can go on.

use std::collections::{HashMap, HashSet};
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use sal_data::{DataError, Id, MAX_FILE_BYTES};
use serde::{Deserialize, Serialize};

use crate::hash::Hasher;
use crate::{RefineError, Refiner, Result};

/// How every line starts. An unfinished line that starts otherwise is someone else's, and is never cut.
const LINE_START: &[u8] = br#"{"refiner":""#;

/// One record to refine.
#[derive(Debug, Clone, Copy)]
pub struct Item<'a> {
    /// The figure's id.
    pub id: &'a Id,
    /// The sentences that refer to the figure, from all its paragraphs.
    pub mentions: &'a [String],
    /// The paragraphs that they come from.
    pub paragraphs: &'a [String],
}

impl Item<'_> {
    fn hash(&self) -> String {
        Hasher::default().list(self.mentions).list(self.paragraphs).finish()
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(expecting = "an object with `refiner`, `input`, `id` and `text`")]
struct Line {
    refiner: String,
    input: String,
    id: Id,
    text: String,
}

/// The results in a file that [`refine_all`] wrote. All come from one refiner.
#[derive(Debug)]
pub struct Refined {
    path: PathBuf,
    lines: Vec<Line>,
    index: HashMap<Id, usize>,
}

impl Refined {
    /// The refined text of `item`.
    ///
    /// # Errors
    /// The file has no result for its id, or has one that was made from other mentions or paragraphs.
    pub fn get(&self, item: Item<'_>) -> Result<&str> {
        let (path, id) = (&self.path, item.id);
        match self.index.get(id).map(|&at| &self.lines[at]) {
            Some(line) if line.input == item.hash() => Ok(&line.text),
            Some(_) => Err(RefineError::OtherInput { path: path.clone(), id: id.clone() }),
            None => Err(RefineError::NoResult { path: path.clone(), id: id.clone() }),
        }
    }

    /// Whether the file has a result for `id`.
    pub fn contains(&self, id: &Id) -> bool {
        self.index.contains_key(id)
    }

    /// The [`Refiner::fingerprint`] of what made the results, unless there are none.
    pub fn fingerprint(&self) -> Option<&str> {
        self.lines.first().map(|line| line.refiner.as_str())
    }

    /// The number of results.
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Whether there are no results.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    fn push(&mut self, line: Line) -> Result<()> {
        if self.fingerprint().is_some_and(|first| first != line.refiner) {
            return Err(RefineError::OtherSettings { path: self.path.clone(), id: line.id });
        }
        if self.index.insert(line.id.clone(), self.lines.len()).is_some() {
            return Err(RefineError::RepeatedId { path: self.path.clone(), id: line.id, place: "the file" });
        }
        self.lines.push(line);
        Ok(())
    }

    /// Refuses results that `items` and the refiner would not have given.
    fn check(&self, fingerprint: &str, items: &[Item<'_>], ids: &HashSet<&Id>) -> Result<()> {
        if let Some(line) = self.lines.first().filter(|line| line.refiner != fingerprint) {
            return Err(RefineError::OtherSettings { path: self.path.clone(), id: line.id.clone() });
        }
        if let Some(line) = self.lines.iter().find(|line| !ids.contains(&line.id)) {
            return Err(RefineError::OtherRecords { path: self.path.clone(), id: line.id.clone() });
        }
        items.iter().filter(|item| self.contains(item.id)).try_for_each(|&item| self.get(item).map(drop))
    }
}

/// Reads the results in a file that [`refine_all`] wrote, without a last line that was cut off.
pub fn read_refined(path: impl AsRef<Path>) -> Result<Refined> {
    let path = path.as_ref();
    let file = open(path, OpenOptions::new().read(true));
    Ok(read(&file.map_err(|source| DataError::Read { path: path.into(), source })?, path)?.0)
}

/// Refines the items that have no result in `path` yet, appending each as it comes, and gives every item's
/// text in order.
///
/// `progress` is told how many more items are done: first those found in the file, then each new one.
///
/// # Errors
/// Before any work, and with the file unchanged: ids repeat; another run is writing the file; or it holds
/// anything other than this refiner's results for some of these items. If the refiner fails, earlier results
/// stay in the file.
pub fn refine_all(
    refiner: &dyn Refiner,
    items: &[Item<'_>],
    path: impl AsRef<Path>,
    mut progress: impl FnMut(usize),
) -> Result<Vec<String>> {
    let path = path.as_ref();
    let failed = |source| DataError::Write { path: path.into(), source };
    let mut ids = HashSet::with_capacity(items.len());
    if let Some(item) = items.iter().find(|item| !ids.insert(item.id)) {
        return Err(RefineError::RepeatedId { path: path.into(), id: item.id.clone(), place: "the input" });
    }
    let mut file = open(path, OpenOptions::new().read(true).write(true).create(true)).map_err(failed)?;
    // A file system that has no locks gives another error, and the run goes on without one.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Err(RefineError::Busy { path: path.into() });
    }
    let fingerprint = refiner.fingerprint();
    let (mut refined, tail) = read(&file, path)?;
    refined.check(&fingerprint, items, &ids)?;
    tail.mend(&mut file).map_err(failed)?;

    progress(refined.len());
    for item in items {
        if refined.contains(item.id) {
            continue;
        }
        let text = refiner.refine(item.mentions, item.paragraphs).map_err(|source| RefineError::Record {
            path: path.into(),
            id: item.id.clone(),
            source: source.into(),
        })?;
        let line = Line { refiner: fingerprint.clone(), input: item.hash(), id: item.id.clone(), text };
        append(&mut file, &line).map_err(failed)?;
        refined.push(line)?;
        progress(1);
    }
    file.sync_all().map_err(failed)?;
    Ok(items.iter().map(|item| std::mem::take(&mut refined.lines[refined.index[item.id]].text)).collect())
}

/// A pipe or a device cannot be resumed, and reading one may never end.
fn open(path: &Path, options: &OpenOptions) -> io::Result<File> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not an ordinary file"));
    }
    options.open(path)
}

fn append(file: &mut File, line: &Line) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    file.write_all(&bytes)
}

/// How a file ends.
enum Tail {
    Whole,
    LacksLineEnd,
    /// An unfinished line starts at this offset.
    CutOff(u64),
}

impl Tail {
    /// Leaves the file's cursor, which is at its end, where the next line belongs.
    fn mend(self, file: &mut File) -> io::Result<()> {
        match self {
            Self::Whole => Ok(()),
            Self::LacksLineEnd => file.write_all(b"\n"),
            Self::CutOff(at) => file.set_len(at).and_then(|()| file.seek(SeekFrom::Start(at))).map(drop),
        }
    }
}

fn read(file: &File, path: &Path) -> Result<(Refined, Tail)> {
    let failed = |source| DataError::Read { path: path.into(), source };
    if file.metadata().map_err(failed)?.len() > MAX_FILE_BYTES {
        return Err(DataError::TooLarge { path: path.into() }.into());
    }
    let mut refined = Refined { path: path.into(), lines: Vec::new(), index: HashMap::new() };
    let (mut reader, mut bytes, mut offset) = (BufReader::new(file), Vec::new(), 0);
    let (mut tail, mut line) = (Tail::Whole, 0);
    while reader.read_until(b'\n', &mut bytes).map_err(failed)? > 0 {
        line += 1;
        if !bytes.ends_with(b"\n") {
            tail = Tail::LacksLineEnd;
        }
        let is_ours = bytes.starts_with(LINE_START) || LINE_START.starts_with(&bytes);
        match serde_json::from_slice(&bytes) {
            Ok(result) => refined.push(result)?,
            Err(_) if bytes.trim_ascii().is_empty() => {}
            Err(_) if is_ours && matches!(tail, Tail::LacksLineEnd) => tail = Tail::CutOff(offset),
            Err(source) => return Err(RefineError::Line { path: path.into(), line, source }),
        }
        // A run that is still writing may finish this line at any moment, and its rest is no line.
        if !matches!(tail, Tail::Whole) {
            break;
        }
        offset += bytes.len() as u64;
        bytes.clear();
    }
    Ok((refined, tail))
}
