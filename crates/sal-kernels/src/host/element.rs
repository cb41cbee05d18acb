//! The dtypes that CPU kernels keep values in.

use candle_core::{CpuStorage, WithDType};
use half::bf16;
use pulp::Simd;

use super::{At, Floats};

/// f32 or, for decoding's caches, bf16. Arithmetic is always in f32.
pub(crate) trait Element: WithDType {
    fn values(storage: &mut CpuStorage) -> Option<&mut [Self]>;
    fn get<S: Simd>(at: At<S>, row: &[Self]) -> Floats<S>;
    fn rounded(value: f32) -> Self;
}

impl Element for f32 {
    fn values(storage: &mut CpuStorage) -> Option<&mut [Self]> {
        if let CpuStorage::F32(values) = storage { Some(values) } else { None }
    }

    #[inline(always)]
    fn get<S: Simd>(at: At<S>, row: &[Self]) -> Floats<S> {
        at.get(row)
    }

    #[inline(always)]
    fn rounded(value: f32) -> Self {
        value
    }
}

impl Element for bf16 {
    fn values(storage: &mut CpuStorage) -> Option<&mut [Self]> {
        if let CpuStorage::BF16(values) = storage { Some(values) } else { None }
    }

    #[inline(always)]
    fn get<S: Simd>(at: At<S>, row: &[Self]) -> Floats<S> {
        at.converted(row, |value| f32::from_bits(u32::from(value.to_bits()) << 16))
    }

    #[inline(always)]
    fn rounded(value: f32) -> Self {
        Self::from_f32(value)
    }
}
