//! One weight's values, on their way into a model.

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor, bail};

/// One weight's values: a tensor, or bytes that need not be copied.
pub struct Values(Form);

enum Form {
    Tensor(Tensor),
    Bytes(Bytes, Vec<usize>),
}

/// Shared f32 values at any address. A file's need not be aligned.
#[derive(Clone)]
pub(crate) struct Bytes(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl Bytes {
    pub fn values(&self) -> &[[u8; 4]] {
        (*self.0).as_ref().as_chunks().0
    }
}

impl From<Tensor> for Values {
    fn from(tensor: Tensor) -> Self {
        Self(Form::Tensor(tensor))
    }
}

impl Values {
    /// From the bytes of f32 values in row-major order, such as part of a memory-mapped file.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static, shape: &[usize]) -> Result<Self> {
        let length = bytes.as_ref().len();
        if shape.iter().try_fold(size_of::<f32>(), |size, &axis| size.checked_mul(axis)) != Some(length) {
            bail!("{length} bytes are not f32 values of shape {shape:?}");
        }
        Ok(Self(Form::Bytes(Bytes(Arc::new(bytes)), shape.into())))
    }

    pub(super) fn shape(&self) -> &[usize] {
        match &self.0 {
            Form::Tensor(tensor) => tensor.dims(),
            Form::Bytes(_, shape) => shape,
        }
    }

    pub(super) fn into_tensor(self) -> Result<Tensor> {
        match self.0 {
            Form::Tensor(tensor) => tensor.to_dtype(DType::F32),
            Form::Bytes(bytes, shape) => {
                Tensor::from_raw_buffer(bytes.values().as_flattened(), DType::F32, &shape, &Device::Cpu)
            }
        }
    }

    pub(super) fn into_bytes(self) -> Result<Bytes> {
        struct Owned(Vec<f32>);
        impl AsRef<[u8]> for Owned {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        match self.0 {
            Form::Bytes(bytes, _) => Ok(bytes),
            Form::Tensor(_) => Ok(Bytes(Arc::new(Owned(self.into_tensor()?.flatten_all()?.to_vec1()?)))),
        }
    }
}
