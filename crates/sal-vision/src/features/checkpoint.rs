//! Reads a checkpoint's configs and weights, and identifies it by what was read.

use candle_core::{DType, Tensor};
use sal_data::{Matrix, ModelFiles, read_json};
use sal_kernels::activation::Function;
use sal_kernels::{Backend, Precision};
use sal_seq2seq::{WeightFiles, model_type};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::processor::Processor;
use crate::{Result, VisionError};

/// How many values of each weight go into the fingerprint. Training changes nearly all of them.
const SAMPLES: usize = 1024;

pub(super) struct Checkpoint<'a> {
    files: &'a ModelFiles,
    weights: WeightFiles,
    pub backend: Backend,
    hash: Sha256,
}

impl<'a> Checkpoint<'a> {
    /// Opens a model whose `model_type` is `kind`.
    pub fn open(files: &'a ModelFiles, kind: &str, backend: &Backend) -> Result<Self> {
        let found = model_type(files)?.unwrap_or_default();
        if found != kind {
            let problem = format!("has the model_type {found:?}, and {kind:?} is needed here");
            return Err(VisionError::Model { model: files.name().into(), problem });
        }
        let backend = backend.clone().with_precision(Precision::F32)?;
        Ok(Self { files, weights: WeightFiles::open(files)?, backend, hash: Sha256::new() })
    }

    pub fn error(&self, problem: impl Into<String>) -> VisionError {
        VisionError::Model { model: self.files.name().into(), problem: problem.into() }
    }

    /// The fields of `config.json` that `T` has.
    pub fn config<T: Serialize + DeserializeOwned>(&mut self) -> Result<T> {
        let config = read_json(self.files.file("config.json")?)?;
        self.note(&config).map(|()| config)
    }

    pub fn processor(&mut self, defaults: Processor) -> Result<Processor> {
        let config = read_json(self.files.file("preprocessor_config.json")?)?;
        let processor = defaults
            .with(config)
            .map_err(|problem| self.error(format!("cannot be used: preprocessor_config.json {problem}")))?;
        self.note(&processor).map(|()| processor)
    }

    fn note(&mut self, settings: &impl Serialize) -> Result<()> {
        self.hash.update(serde_json::to_vec(settings).map_err(candle_core::Error::wrap)?);
        Ok(())
    }

    /// The activation that a config names.
    pub fn function(&self, name: &str) -> Result<Function> {
        Function::from_name(name).ok_or_else(|| self.error(format!("has an unknown activation, {name:?}")))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.weights.contains(name)
    }

    fn read(&self, name: &str) -> Result<Tensor> {
        if !self.contains(name) {
            return Err(self.error(format!("has no weight {name}")));
        }
        match self.weights.get(name)? {
            tensor if tensor.elem_count() == 0 => Err(self.error(format!("has an empty weight {name}"))),
            tensor => Ok(tensor),
        }
    }

    /// How many values a weight has.
    pub fn count(&self, name: &str) -> Result<usize> {
        Ok(self.read(name)?.elem_count())
    }

    /// A weight that must have this shape, in f32 on the device.
    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.read(name)?;
        if tensor.dims() != shape {
            return Err(self.error(format!("has {name} of shape {:?}, not {shape:?}", tensor.dims())));
        }
        let (tensor, count) = (tensor.to_dtype(DType::F32)?, tensor.elem_count());
        // An odd step visits every column of a matrix whose width is a power of two.
        let places: Vec<u32> = (0..count).step_by((count / SAMPLES) | 1).map(|place| place as u32).collect();
        let sample = tensor.flatten_all()?.index_select(&Tensor::new(places, tensor.device())?, 0)?;
        sample.to_vec1::<f32>()?.iter().for_each(|value| self.hash.update(value.to_le_bytes()));
        Ok(tensor.to_device(self.backend.device())?)
    }

    /// A name for all that was read, which does not depend on the files' place or format.
    pub fn finish(self) -> Result<String> {
        // Another thread may use the weights, and candle's default CUDA stream is the thread's own.
        self.backend.device().synchronize()?;
        Ok(crate::extractor::fingerprint(self.hash))
    }
}

/// A `[rows, width]` output of `model`, which must be finite.
pub(super) fn matrix(model: &str, output: &Tensor) -> Result<Matrix> {
    let ((rows, width), values) = (output.dims2()?, output.flatten_all()?.to_vec1::<f32>()?);
    if !values.iter().all(|value| value.is_finite()) {
        let problem = "gives values that are not finite, so its weights are damaged".into();
        return Err(VisionError::Model { model: model.into(), problem });
    }
    Ok(Matrix { rows, width, values })
}
