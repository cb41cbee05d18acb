//! Weights in safetensors files.

use std::io;
use std::path::Path;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};
use safetensors::tensor::{Metadata, TensorInfo};
use sal_data::{ModelFiles, write_atomic};
use sal_kernels::Backend;

use crate::{Architecture, Error, Model, Result};

/// A model's weight files, memory-mapped.
pub struct WeightFiles {
    model: String,
    tensors: MmapedSafetensors,
}

impl WeightFiles {
    /// Opens `model.safetensors`, or its shards.
    pub fn open(files: &ModelFiles) -> Result<Self> {
        let (model, paths) = (files.name().to_owned(), files.weights()?);
        // SAFETY: a mapping is unsound only if the file is changed in place while it is read. Saving
        // replaces a file by renaming, which leaves a mapping whole.
        match unsafe { MmapedSafetensors::multi(&paths) } {
            Ok(tensors) => Ok(Self { model, tensors }),
            Err(source) => Err(Error::Weights { model, source }),
        }
    }

    /// The names of all the tensors.
    pub fn names(&self) -> Vec<String> {
        self.tensors.tensors().into_iter().map(|(name, _)| name).collect()
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.get(name).is_ok()
    }

    /// Whether two tensors both exist and hold the same bytes.
    pub fn same(&self, first: &str, second: &str) -> bool {
        matches!((self.tensors.get(first), self.tensors.get(second)), (Ok(a), Ok(b)) if a.data() == b.data())
    }

    /// One tensor, on the CPU.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        self.tensors.load(name, &Device::Cpu).map_err(|source| self.failed(source))
    }

    /// Fills an architecture. `stored_as` gives the name in the files of each weight in its plan.
    pub fn load(
        &self,
        architecture: Architecture,
        backend: &Backend,
        stored_as: impl Fn(&str) -> String,
    ) -> Result<Model> {
        // Shapes are checked first, so that a wrong config cannot ask for more memory than the files hold.
        for (name, slot) in architecture.plan.slots() {
            let stored = self.tensors.get(&stored_as(name)).map_err(|source| self.failed(source))?;
            if stored.shape() != slot.shape() {
                let problem = format!(
                    "gives {name} the shape {:?}, but it is stored as {:?}",
                    slot.shape(),
                    stored.shape()
                );
                return Err(Error::Config { model: self.model.clone(), problem });
            }
        }
        Model::new(architecture, backend, |name| self.tensors.load(&stored_as(name), &Device::Cpu))
            .map_err(|source| self.failed(source))
    }

    fn failed(&self, source: candle_core::Error) -> Error {
        Error::Weights { model: self.model.clone(), source }
    }
}

impl Model {
    /// Every weight under its checkpoint name, as a view.
    pub fn named_weights(&self) -> candle_core::Result<Vec<(String, Tensor)>> {
        self.params()
            .plan()
            .slots()
            .map(|(name, slot)| Ok((name.to_owned(), self.params().get(slot)?)))
            .collect()
    }

    /// Writes `config.json` and then `model.safetensors` to an existing folder, as transformers
    /// does. `extra` tensors go in the same file, so that one rename replaces all weights together.
    pub fn save(&self, dir: &Path, extra: Vec<(String, Tensor)>) -> Result<()> {
        let config = &self.architecture().config;
        write_atomic(dir.join("config.json"), |out| Ok(serde_json::to_writer_pretty(out, config)?))?;
        write_safetensors(&dir.join("model.safetensors"), &[self.named_weights()?, extra].concat())
    }
}

/// Writes tensors as f32, whole or not at all, with only one of them in memory at a time.
pub fn write_safetensors(path: &Path, tensors: &[(String, Tensor)]) -> Result<()> {
    let mut end = 0;
    let infos = tensors.iter().map(|(name, tensor)| {
        let start = end;
        end += tensor.elem_count() * size_of::<f32>();
        (
            name.clone(),
            TensorInfo {
                dtype: safetensors::Dtype::F32,
                shape: tensor.dims().to_vec(),
                data_offsets: (start, end),
            },
        )
    });
    let infos = infos.collect();
    Ok(write_atomic(path, |out| {
        // transformers refuses a file that does not name PyTorch's layout.
        let metadata =
            Metadata::new(Some([("format".into(), "pt".into())].into()), infos).map_err(io::Error::other)?;
        let mut header = serde_json::to_vec(&metadata)?;
        header.resize(header.len().next_multiple_of(8), b' ');
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(&header)?;
        for (_, tensor) in tensors {
            let values = tensor.flatten_all().and_then(|flat| flat.to_dtype(DType::F32)?.to_vec1::<f32>());
            out.write_all(bytemuck::cast_slice(&values.map_err(io::Error::other)?))?;
        }
        Ok(())
    })?)
}
