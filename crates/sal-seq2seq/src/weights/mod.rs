//! Reading and writing a model's weights.

mod file;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use candle_core::{DType, Tensor};
use sal_data::{ModelFiles, write_atomic};
use sal_kernels::{Backend, write_tensors};

use self::file::{File, Stored};
use crate::{Architecture, Error, Model, Result};

/// A model's weight files.
pub struct WeightFiles {
    model: String,
    files: Vec<File>,
    /// Each tensor's file and shape.
    index: BTreeMap<String, (usize, Vec<usize>)>,
}

impl WeightFiles {
    /// Opens `model.safetensors` or `pytorch_model.bin`, or the shards of either.
    pub fn open(files: &ModelFiles) -> Result<Self> {
        Self::of(files, files.weights()?)
    }

    pub(crate) fn of(files: &ModelFiles, paths: Vec<PathBuf>) -> Result<Self> {
        let mut weights = Self { model: files.name().to_owned(), files: Vec::new(), index: BTreeMap::new() };
        for path in paths {
            let file = File::open(&path).map_err(|source| weights.failed(source))?;
            weights
                .index
                .extend(file.shapes().into_iter().map(|(name, shape)| (name, (weights.files.len(), shape))));
            weights.files.push(file);
        }
        Ok(weights)
    }

    /// The names of all the tensors.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.index.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.index.contains_key(name)
    }

    /// Whether there is a tensor `name` whose values are not those of `other`.
    pub fn differs(&self, name: &str, other: &str) -> Result<bool> {
        if !self.contains(name) || name == other {
            return Ok(false);
        }
        let compare = || {
            Ok(match (self.read(name)?, self.read(other)?) {
                (Stored::Mapped(one, first), Stored::Mapped(two, second)) if first.dtype == second.dtype => {
                    *one != *two
                }
                (one, two) => {
                    let values = |stored: Stored| {
                        stored.into_tensor()?.flatten_all()?.to_dtype(DType::F32)?.to_vec1::<f32>()
                    };
                    values(one)? != values(two)?
                }
            })
        };
        compare().map_err(|source| self.failed(source))
    }

    /// One tensor, on the CPU.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        self.read(name).and_then(Stored::into_tensor).map_err(|source| self.failed(source))
    }

    fn read(&self, name: &str) -> candle_core::Result<Stored<'_>> {
        let stored = self.index.get(name).map_or(Ok(None), |(file, _)| self.files[*file].read(name))?;
        stored.ok_or_else(|| candle_core::Error::CannotFindTensor { path: name.into() })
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
            let problem = match self.index.get(&stored_as(name)) {
                Some((_, shape)) if shape == slot.shape() => continue,
                Some((_, shape)) => {
                    format!("gives {name} the shape {:?}, but it is stored as {shape:?}", slot.shape())
                }
                None => format!("calls for {name}, which is not among the weights"),
            };
            return Err(Error::Config { model: self.model.clone(), problem });
        }
        Model::new(architecture, backend, |name| self.read(&stored_as(name))?.into_values())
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

    /// Writes the config files to an existing folder, as transformers does.
    pub fn save_config(&self, dir: &Path) -> Result<()> {
        let Architecture { config, generation, .. } = self.architecture();
        for (name, value) in [("config.json", Some(config)), ("generation_config.json", generation.as_ref())]
        {
            if let Some(value) = value {
                write_atomic(dir.join(name), |out| Ok(serde_json::to_writer_pretty(out, value)?))?;
            }
        }
        Ok(())
    }

    /// Writes the config files and then `model.safetensors`. `extra` tensors go in the same file, so
    /// that one rename replaces all weights together.
    pub fn save(&self, dir: &Path, extra: Vec<(String, Tensor)>) -> Result<()> {
        self.save_config(dir)?;
        write_safetensors(&dir.join("model.safetensors"), &[self.named_weights()?, extra].concat())
    }
}

/// Writes tensors as f32, whole or not at all.
pub fn write_safetensors(path: &Path, tensors: &[(String, Tensor)]) -> Result<()> {
    Ok(write_atomic(path, |out| write_tensors(out, tensors))?)
}
