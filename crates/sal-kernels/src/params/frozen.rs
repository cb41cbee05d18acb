//! Weights for inference on the CPU. Large ones are read where they lie, or quantised.

use std::sync::OnceLock;

use candle_core::{Result, Tensor, bail};
use rayon::prelude::*;

use super::{Bytes, Plan, Slot, Uses};
use crate::linear::Packed;
use crate::rows::Indices;
use crate::{Isa, Quantize, host};

/// In the order of their places.
pub(super) struct Frozen(Vec<Stack>);

/// The weights that one slot joins.
struct Stack {
    slot: Slot,
    /// None are left of a weight that is quantised and has no other use.
    parts: Vec<Bytes>,
    packed: Option<Packed>,
    tensor: OnceLock<Tensor>,
}

impl Frozen {
    /// `values` has each of the plan's entries.
    pub fn new(
        plan: &Plan,
        uses: &Uses,
        values: Vec<Bytes>,
        isa: Isa,
        quantize: Option<Quantize>,
    ) -> Result<Self> {
        let mut values = values.into_iter();
        let stacks = plan.stacks.iter().map(|(slot, count)| (slot, values.by_ref().take(*count).collect()));
        let stack = |(slot, mut parts): (&Slot, Vec<Bytes>)| {
            let pack = || Packed::new(isa, &parts, slot.shape(), quantize);
            let packed = uses.linear.contains(slot).then(pack).transpose()?;
            if packed.is_some() && quantize.is_some() && !uses.rows.contains(slot) {
                parts.clear();
            }
            Ok(Stack { slot: slot.clone(), parts, packed, tensor: OnceLock::new() })
        };
        stacks.collect::<Vec<_>>().into_par_iter().map(stack).collect::<Result<_>>().map(Self)
    }

    /// The stack that `slot` is, or is a part of.
    fn find(&self, slot: &Slot) -> Option<&Stack> {
        let after = self.0.partition_point(|stack| stack.slot.places().start <= slot.places().start);
        self.0[..after].last().filter(|stack| slot.places().end <= stack.slot.places().end)
    }

    fn with_values(&self, slot: &Slot) -> Result<&Stack> {
        match self.find(slot) {
            Some(stack) if stack.parts.is_empty() => bail!("a quantised model has no f32 weights to give"),
            Some(stack) => Ok(stack),
            None => bail!("{slot:?} is not one of this model's"),
        }
    }

    pub fn packed(&self, slot: &Slot) -> Option<&Packed> {
        self.find(slot).filter(|stack| stack.slot == *slot)?.packed.as_ref()
    }

    /// Copies the weight on its first use.
    pub fn get(&self, slot: &Slot) -> Result<Tensor> {
        let stack = self.with_values(slot)?;
        let whole = match stack.tensor.get() {
            Some(whole) => whole,
            None => {
                let (whole, ()) = host::create(stack.slot.places().len(), |to| {
                    let each = to.len() / stack.parts.len();
                    to.chunks_mut(each.max(1))
                        .zip(&stack.parts)
                        .for_each(|(to, part)| copy(part.values(), to));
                    Ok(())
                })?;
                stack.tensor.get_or_init(|| whole)
            }
        };
        let start = slot.places().start - stack.slot.places().start;
        whole.narrow(0, start, slot.places().len())?.reshape(slot.shape())
    }

    pub fn rows(&self, slot: &Slot, rows: &Indices) -> Result<Tensor> {
        let stack = self.with_values(slot)?;
        let (&[count, width @ (1..)], [table], true) = (slot.shape(), &stack.parts[..], stack.slot == *slot)
        else {
            bail!("{slot:?} is not a table")
        };
        rows.check_within(count)?;
        let (gathered, ()) = host::create((rows.values().len(), width), |to| {
            for (to, &row) in to.chunks_mut(width).zip(rows.values()) {
                copy(&table.values()[row as usize * width..][..width], to);
            }
            Ok(())
        })?;
        Ok(gathered)
    }
}

fn copy(from: &[[u8; 4]], to: &mut [f32]) {
    bytemuck::cast_slice_mut(to).copy_from_slice(from);
}

impl std::fmt::Debug for Frozen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Frozen")
    }
}
