//! Gradients in flat storage.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::{Result, Tensor};

use super::{Params, Slot};

/// The gradients of a [`Params`], in the same layout. Backward passes add to them.
#[derive(Debug)]
pub struct Grads {
    weights: Tensor,
    flat: Tensor,
    finished: Finished,
}

impl Grads {
    /// All zero.
    pub fn zeros(params: &Params) -> Result<Self> {
        let weights = params.flat()?.as_detached_tensor();
        Ok(Self { flat: weights.zeros_like()?, weights, finished: Finished::default() })
    }

    /// The weights that these are the gradients of, as one tensor.
    pub fn weights(&self) -> &Tensor {
        &self.weights
    }

    /// All the gradients as one tensor.
    pub fn flat(&self) -> &Tensor {
        &self.flat
    }

    /// One weight's gradient, as a view that ops write in place.
    pub fn get(&self, slot: &Slot) -> Result<Tensor> {
        slot.view(&self.flat)
    }

    /// Adds to a small weight's gradient.
    pub fn add(&mut self, slot: &Slot, gradient: &Tensor) -> Result<()> {
        crate::check::add_in_place(&self.get(slot)?, gradient)
    }

    /// Says that this backward pass adds nothing more to a weight's gradient.
    pub fn finish(&mut self, slot: &Slot) -> Result<()> {
        self.finished.listener().as_mut().map_or(Ok(()), |listener| listener(slot.places()))
    }

    /// Where to hear of [`finish`](Self::finish).
    pub fn finished(&self) -> Finished {
        self.finished.clone()
    }
}

type Listener = Box<dyn FnMut(Range<usize>) -> Result<()> + Send>;

/// News of the gradients that a backward pass is done with, so that they can be sent to other
/// devices while it goes on.
#[derive(Clone, Default)]
pub struct Finished(Arc<Mutex<Option<Listener>>>);

impl Finished {
    /// While `pass` runs, `listener` gets each finished weight's places in [`Grads::flat`].
    pub fn during<T>(
        &self,
        listener: impl FnMut(Range<usize>) -> Result<()> + Send + 'static,
        pass: impl FnOnce() -> T,
    ) -> T {
        *self.listener() = Some(Box::new(listener));
        let result = pass();
        *self.listener() = None;
        result
    }

    fn listener(&self) -> MutexGuard<'_, Option<Listener>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Finished")
    }
}
