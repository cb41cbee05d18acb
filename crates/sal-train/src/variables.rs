//! Weights for the parts of a model that are ordinary candle code.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use candle_core::backprop::GradStore;
use candle_core::{DType, Device, Result, Shape, Tensor, Var, bail};
use candle_nn::init::NormalOrUniform;
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use sal_kernels::Key;

use crate::Parameter;

/// Like candle's `VarMap`, but seeded, and with a gradient beside each weight. Clones share both.
#[derive(Clone, Debug)]
pub struct Variables {
    key: Key,
    stored: Arc<BTreeMap<String, Tensor>>,
    made: Arc<Mutex<BTreeMap<String, (Var, Tensor)>>>,
}

impl Variables {
    /// A weight starts from its value in `stored`, or else from draws that `key` and its name decide.
    pub fn new(key: Key, stored: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        Self { key, stored: Arc::new(stored.into_iter().collect()), made: Arc::default() }
    }

    /// Makes f32 weights on `device` as modules ask for them.
    pub fn builder(&self, device: &Device) -> VarBuilder<'static> {
        VarBuilder::from_backend(Box::new(self.clone()), DType::F32, device.clone())
    }

    /// The weights made so far, in order of name.
    pub fn parameters(&self) -> Vec<Parameter> {
        let parameter = |(name, (value, gradient)): (&String, &(Var, Tensor))| {
            Parameter::new(name, value.as_detached_tensor(), gradient.clone())
        };
        self.made().iter().map(parameter).collect()
    }

    /// Adds what a `backward()` found to the weights' gradients.
    pub fn add_gradients(&self, found: &GradStore) -> Result<()> {
        for (value, gradient) in self.made().values() {
            if let Some(found) = found.get(value) {
                gradient.flatten_all()?.slice_set(&(gradient + found.detach())?.flatten_all()?, 0, 0)?;
            }
        }
        Ok(())
    }

    fn made(&self) -> MutexGuard<'_, BTreeMap<String, (Var, Tensor)>> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn draw(&self, shape: &Shape, name: &str, init: Init, device: &Device) -> Result<Tensor> {
        let key = self.key.named(name);
        match init {
            Init::Const(value) => Tensor::full(value as f32, shape, device)?.contiguous(),
            Init::Randn { mean, stdev } => key.normal(shape, stdev as f32, device)? + mean,
            Init::Uniform { lo, up } => key.uniform(shape, lo as f32, up as f32, device),
            Init::Kaiming { dist, fan, non_linearity } => {
                let stdev = non_linearity.gain() / (fan.for_shape(shape) as f64).sqrt();
                let init = match dist {
                    NormalOrUniform::Normal => Init::Randn { mean: 0.0, stdev },
                    NormalOrUniform::Uniform => {
                        Init::Uniform { lo: -3f64.sqrt() * stdev, up: 3f64.sqrt() * stdev }
                    }
                };
                self.draw(shape, name, init, device)
            }
        }
    }
}

impl SimpleBackend for Variables {
    fn get(&self, shape: Shape, name: &str, init: Init, dtype: DType, device: &Device) -> Result<Tensor> {
        if !self.made().contains_key(name) {
            let value = match self.stored.get(name) {
                Some(stored) => stored.to_dtype(DType::F32)?.to_device(device)?,
                None => self.draw(&shape, name, init, device)?,
            };
            self.made().insert(name.into(), (Var::from_tensor(&value)?, value.zeros_like()?));
        }
        let value = self.get_unchecked(name, dtype, device)?;
        if value.shape() != &shape {
            bail!("weight {name} has shape {:?}, but the settings need {:?}", value.dims(), shape.dims());
        }
        Ok(value)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, _: &Device) -> Result<Tensor> {
        match self.made().get(name) {
            Some((value, _)) => value.to_dtype(dtype),
            None => bail!("there is no weight {name}"),
        }
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.made().contains_key(name) || self.stored.contains_key(name)
    }
}
