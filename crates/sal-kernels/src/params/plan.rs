//! The names, shapes and places of a model's weights.

use std::ops::Range;

use candle_core::{Result, Tensor};

/// Slots start on multiples of this many values, which suits every SIMD and GPU load.
const ALIGNMENT: usize = 64;
/// Flat storage is a whole number of rows of this width.
pub(super) const ROW: usize = 1024;

/// Where one weight lies in flat storage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    offset: usize,
    shape: Vec<usize>,
}

impl Slot {
    /// The weight's shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its places in flat storage.
    pub(super) fn places(&self) -> Range<usize> {
        self.offset..self.offset + self.shape.iter().product::<usize>()
    }

    /// The weight, as a view of a flat tensor with its plan's layout.
    pub fn view(&self, flat: &Tensor) -> Result<Tensor> {
        flat.narrow(0, self.offset, self.places().len())?.reshape(&self.shape[..])
    }
}

/// A weight's starting values when it is not pretrained.
#[derive(Clone, Copy, Debug)]
pub enum Init {
    /// Every value the same.
    Constant(f32),
    /// Normal, with mean zero and this standard deviation.
    Normal(f32),
}

/// The names and shapes of a model's weights, before any is allocated.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(super) entries: Vec<(String, Slot, Init)>,
    /// Each slot that was handed out, and how many entries it joins, in their order.
    pub(super) stacks: Vec<(Slot, usize)>,
    size: usize,
}

impl Plan {
    /// Adds one weight.
    pub fn add(&mut self, name: impl Into<String>, shape: &[usize], init: Init) -> Slot {
        self.stack([(name.into(), init)], shape)
    }

    /// Adds weights of one shape end to end. The slot returned joins them along the first axis, so
    /// that q, k and v keep their names and still make one matrix product.
    pub fn stack(&mut self, parts: impl IntoIterator<Item = (String, Init)>, shape: &[usize]) -> Slot {
        self.size = self.size.next_multiple_of(ALIGNMENT);
        let mut joined = Slot { offset: self.size, shape: shape.to_vec() };
        let before = self.entries.len();
        for (name, init) in parts {
            self.entries.push((name, Slot { offset: self.size, shape: shape.to_vec() }, init));
            self.size += shape.iter().product::<usize>();
        }
        let count = self.entries.len() - before;
        if let Some(rows) = joined.shape.first_mut() {
            *rows *= count;
        }
        self.stacks.push((joined.clone(), count));
        joined
    }

    /// Every weight's name and slot, in the order added.
    pub fn slots(&self) -> impl Iterator<Item = (&str, &Slot)> {
        self.entries.iter().map(|(name, slot, _)| (name.as_str(), slot))
    }

    /// The length of the flat tensor.
    pub fn size(&self) -> usize {
        self.size.next_multiple_of(ROW)
    }
}
