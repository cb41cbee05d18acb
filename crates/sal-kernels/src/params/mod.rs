//! A model's weights: all in one f32 tensor for training, or frozen where they were found.

mod frozen;
mod grads;
mod plan;
mod values;

use std::sync::Arc;

use candle_core::{DType, Result, Tensor, Var, bail};

pub use grads::{Finished, Grads};
pub use plan::{Init, Plan, Slot};
pub(crate) use values::Bytes;
pub use values::Values;

use self::frozen::Frozen;
use self::plan::ROW;
use crate::backend::Kind;
use crate::linear::Packed;
use crate::rows::Indices;
use crate::{Backend, Key};

/// A model's weights. Clones share storage.
///
/// On a backend that is [for inference](Backend::for_inference) they cannot be changed or trained.
#[derive(Clone, Debug)]
pub struct Params {
    plan: Arc<Plan>,
    backend: Backend,
    storage: Storage,
}

#[derive(Clone, Debug)]
enum Storage {
    Flat {
        flat: Var,
        detached: Tensor,
        /// A copy in the backend's dtype, or `detached` itself.
        operands: Tensor,
    },
    Frozen(Arc<Frozen>),
}

/// What a model does with its large weights. For inference, that decides their form.
#[derive(Clone, Debug, Default)]
pub struct Uses {
    /// The weights of [`Linear`](crate::linear::Linear) layers.
    pub linear: Vec<Slot>,
    /// The tables for [`Params::rows`]. Their f32 values are kept even if they are quantised too.
    pub rows: Vec<Slot>,
}

impl Params {
    /// Asks `value` for each weight by name.
    pub fn load<V: Into<Values>>(
        plan: Plan,
        uses: &Uses,
        backend: &Backend,
        mut value: impl FnMut(&str) -> Result<V>,
    ) -> Result<Self> {
        Self::fill(plan, uses, backend, |name, _, _| value(name).map(V::into))
    }

    /// Draws each weight as its [`Init`] says.
    pub fn random(plan: Plan, uses: &Uses, backend: &Backend, key: Key) -> Result<Self> {
        Self::fill(plan, uses, backend, |name, shape, init| {
            Ok(Values::from(match init {
                Init::Constant(value) => Tensor::full(value, shape, backend.device())?.contiguous()?,
                Init::Normal(deviation) => key.named(name).normal(shape, deviation, backend.device())?,
            }))
        })
    }

    fn fill(
        plan: Plan,
        uses: &Uses,
        backend: &Backend,
        mut value: impl FnMut(&str, &[usize], Init) -> Result<Values>,
    ) -> Result<Self> {
        let values = plan.entries.iter().map(|(name, slot, init)| {
            let value = value(name, slot.shape(), *init)?;
            if value.shape() != slot.shape() {
                bail!("weight {name} has shape {:?}, expected {:?}", value.shape(), slot.shape());
            }
            Ok(value)
        });
        let storage = if let Some((isa, quantize)) = backend.inference {
            let values = values.map(|value| value?.into_bytes()).collect::<Result<_>>()?;
            Storage::Frozen(Frozen::new(&plan, uses, values, isa, quantize)?.into())
        } else {
            let flat = Var::zeros(plan.size(), DType::F32, backend.device())?;
            let detached = flat.as_detached_tensor();
            for ((_, slot), value) in plan.slots().zip(values) {
                let value = value?.into_tensor()?.to_device(backend.device())?.flatten_all()?;
                detached.slice_set(&value, 0, slot.places().start)?;
            }
            let operands = detached.to_dtype(backend.dtype())?;
            // Another thread may use the weights, and candle's default CUDA stream is the thread's own.
            backend.device().synchronize()?;
            Storage::Flat { flat, detached, operands }
        };
        Ok(Self { plan: plan.into(), backend: backend.clone(), storage })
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
    pub fn flat(&self) -> Result<&Var> {
        match &self.storage {
            Storage::Flat { flat, .. } => Ok(flat),
            Storage::Frozen(_) => bail!("a model that was loaded for inference cannot be trained"),
        }
    }

    /// One weight in f32, as a view that autograd does not follow.
    pub fn get(&self, slot: &Slot) -> Result<Tensor> {
        match &self.storage {
            Storage::Flat { detached, .. } => slot.view(detached),
            Storage::Frozen(frozen) => frozen.get(slot),
        }
    }

    /// Some rows of one weight, in f32.
    pub fn rows(&self, slot: &Slot, rows: &Indices) -> Result<Tensor> {
        match &self.storage {
            Storage::Flat { detached, .. } => rows.gather(&self.backend, &slot.view(detached)?),
            Storage::Frozen(frozen) => frozen.rows(slot, rows),
        }
    }

    /// One weight in the backend's dtype, for matrix products, as of the last [`refresh`](Self::refresh).
    pub fn operand(&self, slot: &Slot) -> Result<Tensor> {
        match &self.storage {
            Storage::Flat { operands, .. } => slot.view(operands),
            Storage::Frozen(frozen) => frozen.get(slot),
        }
    }

    /// A linear layer's weight, if it is in the form for inference.
    pub(crate) fn packed(&self, slot: &Slot) -> Option<&Packed> {
        match &self.storage {
            Storage::Flat { .. } => None,
            Storage::Frozen(frozen) => frozen.packed(slot),
        }
    }

    /// In mixed precision, rounds the weights again. Models call it at the start of each pass, so
    /// any optimiser may change [`flat`](Self::flat).
    pub fn refresh(&self) -> Result<()> {
        match (&self.backend.kind, &self.storage) {
            (Kind::Cuda(gpu), Storage::Flat { detached, operands, .. }) if gpu.dtype != DType::F32 => {
                let (from, to) = (detached.reshape(((), ROW))?, operands.reshape(((), ROW))?);
                crate::dropout::cuda::write(gpu, None, &from, None, 1.0, &to)
            }
            _ => Ok(()),
        }
    }
}
