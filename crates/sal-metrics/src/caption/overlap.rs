//! What two sequences have in common.

use std::cmp::Ordering;

/// The size of the intersection of two sorted multisets.
pub(super) fn shared<T: Ord>(a: &[T], b: &[T]) -> usize {
    let (mut in_a, mut in_b, mut count) = (0, 0, 0);
    while in_a < a.len() && in_b < b.len() {
        let order = a[in_a].cmp(&b[in_b]);
        count += usize::from(order == Ordering::Equal);
        in_a += usize::from(order != Ordering::Greater);
        in_b += usize::from(order != Ordering::Less);
    }
    count
}

/// Compares sequences of small ids, through a table with a slot for each id.
#[derive(Default)]
pub(super) struct Matcher {
    /// All zero between calls.
    slots: Vec<u64>,
    carries: Vec<bool>,
}

impl Matcher {
    /// Makes room for the ids below `count`.
    pub fn allow(&mut self, count: usize) {
        self.slots.resize(count, 0);
    }

    /// The size of the intersection of two multisets, in any order.
    pub fn shared(&mut self, a: &[u32], b: &[u32]) -> usize {
        a.iter().for_each(|&id| self.slots[id as usize] += 1);
        let mut count = 0;
        for &id in b {
            let left = &mut self.slots[id as usize];
            count += usize::from(*left > 0);
            *left = left.saturating_sub(1);
        }
        self.clear(a);
        count
    }

    /// The length of the longest common subsequence, by the bit-parallel method of Crochemore et al. 2001.
    ///
    /// A row of the usual table is kept as bits, with a zero wherever the length grows. Taking `a` in strips
    /// of 64 ids, with a carry for each row, keeps memory linear.
    pub fn longest_subsequence(&mut self, a: &[u32], b: &[u32]) -> usize {
        self.carries.clear();
        self.carries.resize(b.len(), false);
        let mut length = 0;
        for strip in a.chunks(u64::BITS as usize) {
            strip.iter().enumerate().for_each(|(bit, &id)| self.slots[id as usize] |= 1 << bit);
            let mut row = u64::MAX;
            for (&id, carry) in b.iter().zip(&mut self.carries) {
                let matches = self.slots[id as usize];
                let sum;
                (sum, *carry) = row.carrying_add(row & matches, *carry);
                row = sum | (row & !matches);
            }
            length += row.count_zeros() as usize;
            self.clear(strip);
        }
        length
    }

    fn clear(&mut self, ids: &[u32]) {
        ids.iter().for_each(|&id| self.slots[id as usize] = 0);
    }
}
