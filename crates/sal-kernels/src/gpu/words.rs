//! Integers that the host makes and kernels read.

use std::sync::OnceLock;

use candle_core::{Device, Result, Tensor};

/// 32-bit words, copied to a device the first time that a kernel needs them.
#[derive(Debug)]
pub(crate) struct Words {
    host: Vec<u32>,
    device: OnceLock<Tensor>,
}

impl FromIterator<u32> for Words {
    fn from_iter<I: IntoIterator<Item = u32>>(words: I) -> Self {
        Self { host: words.into_iter().collect(), device: OnceLock::new() }
    }
}

impl std::ops::Deref for Words {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.host
    }
}

impl Words {
    /// The copy on `device`, made once.
    pub fn on(&self, device: &Device) -> Result<Tensor> {
        if let Some(tensor) = self.device.get().filter(|tensor| tensor.device().same_device(device)) {
            return Ok(tensor.clone());
        }
        // A device cannot allocate nothing.
        let tensor = Tensor::new(if self.host.is_empty() { &[0][..] } else { &self.host }, device)?;
        let _ = self.device.set(tensor.clone());
        Ok(tensor)
    }
}
