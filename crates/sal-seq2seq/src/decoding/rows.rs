//! Which part of the caches each row has.

use std::collections::HashSet;
use std::ops::Range;

use candle_core::{Result, bail};

/// The most tokens that all rows together have room for.
const MAX_CACHE_ROWS: usize = 1 << 20;

/// The size of a [`Decoding`](super::Decoding)'s caches.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// The source sequences that are answered at one time.
    pub inputs: usize,
    /// Their tokens.
    pub source_tokens: usize,
    /// The rows that one input may branch into.
    pub branches: usize,
    /// The steps that one row may take.
    pub steps: usize,
}

#[derive(Clone)]
pub(super) struct Row {
    /// Its source's rows in the cross-attention caches.
    pub source: Range<usize>,
    /// Its part of the self-attention caches. An input has `branches` slots side by side.
    pub slot: usize,
    /// The steps taken.
    pub length: usize,
}

pub(super) struct Rows {
    pub room: Room,
    pub live: Vec<Row>,
    /// For each slot, a name for what each position holds. Beams share most of their past, so a slot
    /// that one leaves needs little copied to serve another.
    contents: Vec<Vec<u64>>,
    names: u64,
}

impl Rows {
    pub fn new(room: Room) -> Result<Self> {
        let (slots, steps) = (room.inputs.saturating_mul(room.branches), room.steps);
        if slots == 0 || room.source_tokens == 0 {
            bail!("decoding needs some room, not {room:?}");
        }
        if slots.saturating_mul(steps) > MAX_CACHE_ROWS {
            bail!("{slots} rows of {steps} tokens are past the cache's limit of {MAX_CACHE_ROWS} tokens");
        }
        Ok(Self { room, live: Vec::new(), contents: vec![Vec::new(); slots], names: 0 })
    }

    pub fn slots(&self) -> usize {
        self.contents.len()
    }

    /// A first row for each of these new inputs, if all fit. Each takes the first gap that holds it.
    pub fn place(&self, lengths: &[usize]) -> Option<Vec<Row>> {
        let Room { inputs, source_tokens, branches, .. } = self.room;
        let mut taken = vec![false; inputs];
        self.live.iter().for_each(|row| taken[row.slot / branches] = true);
        let mut seats = (0..inputs).filter(|&seat| !taken[seat]);

        let mut edges: Vec<usize> = self
            .live
            .iter()
            .map(|row| &row.source)
            .collect::<HashSet<_>>()
            .into_iter()
            .flat_map(|source| [source.start, source.end])
            .chain([0, source_tokens])
            .collect();
        edges.sort_unstable();
        let mut gaps: Vec<Range<usize>> = edges.chunks(2).map(|gap| gap[0]..gap[1]).collect();
        let row = |&length: &usize| {
            let gap = gaps.iter_mut().find(|gap| gap.len() >= length)?;
            gap.start += length;
            Some(Row { source: gap.start - length..gap.start, slot: seats.next()? * branches, length: 0 })
        };
        lengths.iter().map(row).collect()
    }

    /// Notes that every row has taken a step.
    pub fn advance(&mut self) {
        for row in &mut self.live {
            self.names += 1;
            self.contents[row.slot].truncate(row.length);
            self.contents[row.slot].push(self.names);
            row.length += 1;
        }
    }

    /// Goes on with a child of each of `parents`. Returns the rows of the self-attention caches to copy
    /// from and to.
    pub fn select(&mut self, parents: &[usize]) -> Result<(Vec<u32>, Vec<u32>)> {
        let Room { branches, steps, .. } = self.room;
        let (mut held, mut children) = (vec![false; self.slots()], vec![0; self.room.inputs]);
        let mut rows = Vec::with_capacity(parents.len());
        for &parent in parents {
            let Some(row) = self.live.get(parent) else { bail!("there is no row {parent} to go on from") };
            children[row.slot / branches] += 1;
            if children[row.slot / branches] > branches {
                bail!("decoding has room for {branches} rows for each input");
            }
            rows.push((row.clone(), std::mem::replace(&mut held[row.slot], true)));
        }

        let (mut from, mut to) = (Vec::new(), Vec::new());
        for (row, _) in rows.iter_mut().filter(|(_, needs_slot)| *needs_slot) {
            let past = self.contents[row.slot][..row.length].to_vec();
            let shared =
                |slot: usize| past.iter().zip(&self.contents[slot]).take_while(|(a, b)| a == b).count();
            let first = row.slot / branches * branches;
            let free = (first..first + branches).filter(|&slot| !held[slot]);
            let Some((shared, slot)) = free.map(|slot| (shared(slot), slot)).max() else { continue };
            let rest = |slot: usize| (slot * steps + shared) as u32..(slot * steps + row.length) as u32;
            from.extend(rest(row.slot));
            to.extend(rest(slot));
            (self.contents[slot], held[slot], row.slot) = (past, true, slot);
        }
        self.live = rows.into_iter().map(|(row, _)| row).collect();
        Ok((from, to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(lengths: &[usize]) -> Rows {
        let mut rows = Rows::new(Room { inputs: 3, source_tokens: 10, branches: 2, steps: 8 }).unwrap();
        rows.live = rows.place(lengths).unwrap();
        rows
    }

    #[test]
    fn a_finished_input_leaves_its_room() {
        let mut rows = rows(&[3, 4, 2]);
        assert!(rows.place(&[1]).is_none());
        rows.select(&[0, 0, 2]).unwrap();
        assert!(rows.place(&[5]).is_none() && rows.place(&[1, 1]).is_none());
        let new = &rows.place(&[4]).unwrap()[0];
        assert_eq!((new.source.clone(), new.slot), (3..7, 2));
    }

    #[test]
    fn a_branch_copies_only_what_its_slot_lacks() {
        let mut rows = rows(&[3]);
        (0..3).for_each(|_| rows.advance());
        assert_eq!(rows.select(&[0, 0]).unwrap(), (vec![0, 1, 2], vec![8, 9, 10]));
        rows.advance();
        assert_eq!(rows.select(&[1, 1]).unwrap(), (vec![11], vec![3]));
        assert!(rows.select(&[0, 0, 1]).is_err());
    }
}
