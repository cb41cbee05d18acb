//! PegasusX's attention: local blocks, and global tokens that see everything.

use candle_core::Result;
use sal_kernels::Slot;
use sal_kernels::attention::{Layout, Span};
use sal_kernels::rows::Indices;

use crate::batch::ranges;

/// An encoder's blocks and global tokens. Every sequence's globals are packed after all the tokens.
#[derive(Clone, Debug)]
pub struct Blocks {
    /// The globals' starting values, `[globals, width]`.
    pub globals: Slot,
    /// The tokens in a block.
    pub size: usize,
}

impl Blocks {
    /// The globals of one sequence.
    pub(crate) fn count(&self) -> usize {
        self.globals.shape()[0]
    }

    /// The table's row for each global of a batch.
    pub(crate) fn rows(&self, sequences: usize) -> Indices {
        (0..sequences).flat_map(|_| 0..self.count() as u32).collect()
    }

    /// A token sees its block and the globals, and a global sees all tokens and the globals. With
    /// `shifted`, the blocks' edges move by half a block.
    pub(crate) fn layout(&self, lengths: &[usize], shifted: bool) -> Result<Layout> {
        let (tokens, count) = (lengths.iter().sum::<usize>(), self.count());
        let globals = |sequence: usize| tokens + sequence * count..tokens + (sequence + 1) * count;
        let mut spans = Vec::new();
        for (sequence, rows) in ranges(lengths).enumerate() {
            let (mut start, mut size) = (rows.start, self.size - if shifted { self.size / 2 } else { 0 });
            while start < rows.end {
                let block = start..rows.end.min(start + size);
                (start, size) = (block.end, self.size);
                spans.push(Span { queries: block.clone(), keys: [block, globals(sequence)] });
            }
        }
        let whole = |(sequence, rows)| Span { queries: globals(sequence), keys: [rows, globals(sequence)] };
        spans.extend(ranges(lengths).enumerate().map(whole));
        Layout::new(spans, tokens + lengths.len() * count, false)
    }
}
