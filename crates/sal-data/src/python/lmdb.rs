//! Where the records lie in an LMDB file of version 0.9 or 1.0, as 64-bit little-endian machines write it.
//!
//! The file is a tree of pages. LMDB's own library maps it into memory and trusts it, so a download that
//! was cut off kills the process. Here every page is checked, no record is touched, and nothing is locked.

use std::collections::HashSet;
use std::ops::Range;

use super::{Result, Source, fault, little_endian};

const MAGIC: [u8; 4] = 0xBEEF_C0DEu32.to_le_bytes();
/// LMDB's own limit.
const MAX_DEPTH: u64 = 32;

const BRANCH_PAGE: u64 = 1;
const LEAF_PAGE: u64 = 2;
/// A node starts with a 32-bit size, 16 bits of flags and the key's 16-bit length.
const NODE_HEADER: usize = 8;
/// The flag of a node whose value fills pages of its own.
const BIG_VALUE: u64 = 1;

/// A key, and where in the file its value lies.
pub(crate) type Entry = (Vec<u8>, Range<u64>);

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Old,
    /// Version 1.0 has longer page headers, counts a node's place from their end, and aligns values.
    New,
}

impl Version {
    fn of(source: &Source) -> Option<Self> {
        let marked =
            |version: &Self| source.read(version.header() as u64, 4).is_ok_and(|mark| *mark == MAGIC);
        [Self::Old, Self::New].into_iter().find(marked)
    }

    /// The bytes before a page's content.
    fn header(self) -> usize {
        if self == Self::Old { 16 } else { 24 }
    }
}

pub(crate) fn recognises(source: &Source) -> bool {
    Version::of(source).is_some()
}

/// One of the two pages that describe the tree. The later transaction's is the current one.
struct Meta {
    page_size: u64,
    flags: u64,
    depth: u64,
    entries: u64,
    root: u64,
    transaction: u64,
}

impl Meta {
    fn read(source: &Source, version: Version, at: u64) -> Result<Self> {
        let bytes = source.read(at + version.header() as u64, 136)?;
        let field = |at: usize, len: usize| little_endian(&bytes[at..at + len]);
        let page_size = field(24, 4);
        if bytes[..4] != MAGIC || !page_size.is_power_of_two() || !(512..=1 << 16).contains(&page_size) {
            return damaged(at.min(1));
        }
        if field(4, 4) != if version == Version::Old { 1 } else { 3 } {
            return fault(format!("version {} of LMDB's format is unknown", field(4, 4)));
        }
        Ok(Self {
            page_size,
            flags: field(76, 2),
            depth: field(78, 2),
            entries: field(104, 8),
            root: field(112, 8),
            transaction: field(128, 8),
        })
    }
}

/// Every record of the main database, in the order of their keys.
pub(crate) fn entries(source: &Source) -> Result<Vec<Entry>> {
    let Some(version) = Version::of(source) else { return fault("it is not an LMDB file") };
    let first = Meta::read(source, version, 0)?;
    let (page_size, second) = (first.page_size, Meta::read(source, version, first.page_size)?);
    let meta = if second.transaction > first.transaction { second } else { first };
    if meta.flags != 0 {
        return fault("its LMDB database has repeated, reversed or integer keys");
    }
    let mut tree = Tree { source, version, page_size, seen: HashSet::new(), entries: Vec::new() };
    match meta.depth {
        0 => {}
        1..=MAX_DEPTH => tree.walk(meta.root, meta.depth)?,
        _ => return damaged(0),
    }
    if tree.entries.len() as u64 != meta.entries {
        return fault(format!(
            "it is damaged: {} of its {} records are there",
            tree.entries.len(),
            meta.entries
        ));
    }
    Ok(tree.entries)
}

struct Tree<'a> {
    source: &'a Source,
    version: Version,
    page_size: u64,
    seen: HashSet<u64>,
    entries: Vec<Entry>,
}

impl Tree<'_> {
    /// Reads page `number`, which is a leaf if `height` is 1, and all that is below it.
    fn walk(&mut self, number: u64, height: u64) -> Result<()> {
        let (source, header, new) = (self.source, self.version.header(), self.version == Version::New);
        let start = number.saturating_mul(self.page_size);
        let page = source.read(start, self.page_size)?;
        let bytes = |at: usize, len: usize| page.get(at..at + len).map_or_else(|| damaged(number), Ok);
        let field = |at, len| bytes(at, len).map(little_endian);

        let kind = if height == 1 { LEAF_PAGE } else { BRANCH_PAGE };
        if !self.seen.insert(number) || field(0, 8)? != number || field(header - 6, 1)? & 0x6f != kind {
            return damaged(number);
        }
        let base = if new { header } else { 0 };
        let mut room = page.len();
        for slot in (header..base + field(header - 4, 2)? as usize).step_by(2) {
            let node = base + field(slot, 2)? as usize;
            if kind == BRANCH_PAGE {
                self.walk(field(node, 6)?, height - 1)?;
                continue;
            }
            let key = bytes(node + NODE_HEADER, field(node + 6, 2)? as usize)?;
            // Nodes that overlap could make the keys far larger than the file.
            room = room.checked_sub(NODE_HEADER + key.len()).map_or_else(|| damaged(number), Ok)?;
            if self.entries.last().is_some_and(|(earlier, _)| **earlier >= *key) {
                return damaged(number);
            }
            let value = node + NODE_HEADER + if new { key.len().next_multiple_of(2) } else { key.len() };
            let len = field(node, 4)?;
            let at = match field(node + 4, 2)? {
                0 => bytes(value, len as usize).map(|_| start + value as u64)?,
                BIG_VALUE => field(value, 8)?.saturating_mul(self.page_size).saturating_add(header as u64),
                _ => return fault("its LMDB file has named databases, which are not read"),
            };
            source.check(at, len)?;
            self.entries.push((key.to_vec(), at..at + len));
        }
        Ok(())
    }
}

fn damaged<T>(page: u64) -> Result<T> {
    fault(format!("page {page} of its LMDB file is damaged"))
}
