//! One file of weights.

use std::fs;
use std::path::Path;

use candle_core::pickle::PthTensors;
use candle_core::safetensors::Load;
use candle_core::{Context, Device, Tensor};
use memmap2::{Mmap, MmapOptions};
use safetensors::tensor::{Metadata, TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensors};
use sal_kernels::Values;

pub(super) enum File {
    Safetensors {
        file: fs::File,
        header: Metadata,
        data_start: u64,
    },
    /// `pytorch_model.bin`. Its pickle is read as data, and nothing in it is run.
    PyTorch(PthTensors),
}

impl File {
    pub fn open(path: &Path) -> candle_core::Result<Self> {
        if path.extension().is_some_and(|extension| extension == "bin") {
            let advice = || format!("{} is not in the zip format of PyTorch 1.6 and later", path.display());
            return PthTensors::new(path, None).with_context(advice).map(Self::PyTorch);
        }
        let open = || -> candle_core::Result<Self> {
            let file = fs::File::open(path)?;
            let (length, header) = SafeTensors::read_metadata(&map(&file, &MmapOptions::new())?)?;
            Ok(Self::Safetensors { file, header, data_start: (size_of::<u64>() + length) as u64 })
        };
        open().map_err(|error| error.with_path(path))
    }

    pub fn shapes(&self) -> Vec<(String, Vec<usize>)> {
        match self {
            Self::Safetensors { header, .. } => {
                header.tensors().into_iter().map(|(name, info)| (name, info.shape.clone())).collect()
            }
            Self::PyTorch(file) => file
                .tensor_infos()
                .iter()
                .map(|(name, info)| (name.clone(), info.layout.dims().into()))
                .collect(),
        }
    }

    /// Each tensor is mapped alone, so that its memory goes back when it is no longer needed.
    pub fn read(&self, name: &str) -> candle_core::Result<Option<Stored<'_>>> {
        let (file, info, data_start) = match self {
            Self::PyTorch(file) => return Ok(file.get(name)?.map(Stored::Read)),
            Self::Safetensors { file, header, data_start } => (file, header.info(name), data_start),
        };
        let Some(info @ &TensorInfo { data_offsets: (start, end), .. }) = info else { return Ok(None) };
        let bytes =
            map(file, MmapOptions::new().offset(data_start + start as u64).len(end - start).populate())?;
        Ok(Some(Stored::Mapped(bytes, info)))
    }
}

fn map(file: &fs::File, options: &MmapOptions) -> std::io::Result<Mmap> {
    // SAFETY: a mapping is unsound only if the file is changed in place while it is read. Saving
    // replaces a file by renaming, which leaves a mapping whole.
    unsafe { options.map(file) }
}

/// One tensor of a file.
pub(super) enum Stored<'a> {
    Mapped(Mmap, &'a TensorInfo),
    Read(Tensor),
}

impl Stored<'_> {
    pub fn into_tensor(self) -> candle_core::Result<Tensor> {
        match self {
            Self::Mapped(bytes, info) => {
                TensorView::new(info.dtype, info.shape.clone(), &bytes)?.load(&Device::Cpu)
            }
            Self::Read(tensor) => Ok(tensor),
        }
    }

    pub fn into_values(self) -> candle_core::Result<Values> {
        match self {
            Self::Mapped(bytes, info) if info.dtype == Dtype::F32 => Values::from_bytes(bytes, &info.shape),
            other => other.into_tensor().map(Values::from),
        }
    }
}
