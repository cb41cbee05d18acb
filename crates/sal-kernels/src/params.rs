//! Flat storage: all of a model's weights in one f32 tensor, and their gradients in another.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::{DType, Result, Tensor, Var, bail};

use crate::backend::Kind;
use crate::{Backend, Key};

/// Slots start on multiples of this many values, which suits every SIMD and GPU load.
const ALIGNMENT: usize = 64;
/// Flat storage is a whole number of rows of this width.
const ROW: usize = 1024;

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

    /// The weight, as a view of a flat tensor with its plan's layout.
    pub fn view(&self, flat: &Tensor) -> Result<Tensor> {
        flat.narrow(0, self.offset, self.shape.iter().product())?.reshape(&self.shape[..])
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
    entries: Vec<(String, Slot, Init)>,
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
        if let Some(rows) = joined.shape.first_mut() {
            *rows *= self.entries.len() - before;
        }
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

/// A model's weights. Clones share storage.
#[derive(Clone, Debug)]
pub struct Params {
    plan: Arc<Plan>,
    backend: Backend,
    flat: Var,
    detached: Tensor,
    /// A copy in the backend's dtype, or `detached` itself.
    operands: Tensor,
}

impl Params {
    /// Allocates the weights, and asks `value` for each by name.
    pub fn load(
        plan: Plan,
        backend: &Backend,
        mut value: impl FnMut(&str) -> Result<Tensor>,
    ) -> Result<Self> {
        Self::fill(plan, backend, |name, _, _| value(name))
    }

    /// Allocates the weights, each drawn as its [`Init`] says.
    pub fn random(plan: Plan, backend: &Backend, key: Key) -> Result<Self> {
        Self::fill(plan, backend, |name, shape, init| match init {
            Init::Constant(value) => Tensor::full(value, shape, backend.device())?.contiguous(),
            Init::Normal(deviation) => key.named(name).normal(shape, deviation, backend.device()),
        })
    }

    fn fill(
        plan: Plan,
        backend: &Backend,
        mut value: impl FnMut(&str, &[usize], Init) -> Result<Tensor>,
    ) -> Result<Self> {
        let flat = Var::zeros(plan.size(), DType::F32, backend.device())?;
        let detached = flat.as_detached_tensor();
        for (name, slot, init) in &plan.entries {
            let value = value(name, &slot.shape, *init)?;
            if value.dims() != slot.shape {
                bail!("weight {name} has shape {:?}, expected {:?}", value.dims(), slot.shape);
            }
            let value = value.to_dtype(DType::F32)?.to_device(backend.device())?.flatten_all()?;
            detached.slice_set(&value, 0, slot.offset)?;
        }
        let operands = detached.to_dtype(backend.dtype())?;
        // Another thread may use the weights, and candle's default CUDA stream is the thread's own.
        backend.device().synchronize()?;
        Ok(Self { plan: plan.into(), backend: backend.clone(), flat, detached, operands })
    }

    /// The backend that holds the weights and runs the model.
    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// The names and slots.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// All the weights as one candle variable, for optimisers.
    pub fn flat(&self) -> &Var {
        &self.flat
    }

    /// One weight in f32, as a view that autograd does not follow.
    pub fn get(&self, slot: &Slot) -> Result<Tensor> {
        slot.view(&self.detached)
    }

    /// One weight in the backend's dtype, for matrix products, as of the last [`refresh`](Self::refresh).
    pub fn operand(&self, slot: &Slot) -> Result<Tensor> {
        slot.view(&self.operands)
    }

    /// In mixed precision, rounds the weights again. Models call it at the start of each pass, so
    /// any optimiser may change [`flat`](Self::flat).
    pub fn refresh(&self) -> Result<()> {
        match &self.backend.kind {
            Kind::Cuda(gpu) if gpu.dtype != DType::F32 => {
                let as_rows = |flat: &Tensor| flat.reshape(((), ROW));
                crate::dropout::cuda::write(
                    gpu,
                    None,
                    &as_rows(&self.detached)?,
                    None,
                    1.0,
                    &as_rows(&self.operands)?,
                )
            }
            _ => Ok(()),
        }
    }
}

/// The gradients of a [`Params`], in the same layout. Backward passes add to them.
#[derive(Debug)]
pub struct Grads {
    flat: Tensor,
    finished: Finished,
}

impl Grads {
    /// All zero.
    pub fn zeros(params: &Params) -> Result<Self> {
        Ok(Self { flat: params.detached.zeros_like()?, finished: Finished::default() })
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
        let places = slot.offset..slot.offset + slot.shape.iter().product::<usize>();
        self.finished.listener().as_mut().map_or(Ok(()), |listener| listener(places))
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
