//! Dropout as a counter-based hash: no mask is stored, and it is the same on every device and
//! however a batch is split.
//!
//! Each row and each column is hashed once. An element is kept if
//! `(row ^ column) * odd constant >= threshold`.

mod cpu;
pub(crate) mod cuda;

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor, bail};
use pulp::Simd;

pub(crate) use self::cpu::Mask;
use crate::backend::{Backend, Kind};
use crate::gpu::Words;
use crate::host::{Bits, Floats};
use crate::{Key, check};

const SPREAD: u32 = 0x9e37_79b1;

/// MurmurHash3's finaliser.
#[inline(always)]
fn mix(x: u32) -> u32 {
    let x = (x ^ x >> 16).wrapping_mul(0x85eb_ca6b);
    let x = (x ^ x >> 13).wrapping_mul(0xc2b2_ae35);
    x ^ x >> 16
}

/// Each packed token's identity: its example and its place there, but not its place in the batch.
#[derive(Clone, Debug)]
pub struct Places(Arc<Words>);

impl Places {
    /// From each sequence's identity and length, in packed order.
    pub fn new(sequences: impl IntoIterator<Item = (u64, usize)>) -> Self {
        let places = sequences.into_iter().flat_map(|(example, length)| {
            (0..length as u64).map(move |place| Key::new(example).fold(place).bits())
        });
        Self(Arc::new(places.collect()))
    }

    pub(crate) fn words(&self) -> &Words {
        &self.0
    }
}

/// One site's mask at one step.
#[derive(Clone, Debug)]
pub struct Dropout {
    pub(crate) hash: Hash,
    pub(crate) rows: Places,
}

/// The rule that decides which elements stay.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hash {
    key: u32,
    threshold: u32,
    /// What kept elements are multiplied by.
    pub scale: f32,
}

impl Hash {
    /// An independent rule for each attention head.
    pub fn for_head(self, head: usize) -> Self {
        Self { key: mix(self.key.wrapping_add((head as u32 + 1).wrapping_mul(SPREAD))), ..self }
    }

    #[inline(always)]
    pub fn row(self, place: u32) -> u32 {
        mix(self.key ^ place)
    }

    #[inline(always)]
    pub fn column(self, place: u32) -> u32 {
        mix(mix(!self.key).wrapping_add(place))
    }

    /// Zeroes the dropped lanes of `x`, given one hash that they share and one for each.
    #[inline(always)]
    pub fn keep<S: Simd>(self, shared: u32, own: Bits<S>, x: Floats<S>) -> Floats<S> {
        let simd = x.0;
        let draw = simd.mul_u32s(simd.xor_u32s(simd.splat_u32s(shared), own.0), simd.splat_u32s(SPREAD));
        let dropped = simd.less_than_u32s(draw, simd.splat_u32s(self.threshold));
        Floats(simd, simd.select_f32s(dropped, simd.splat_f32s(0.0), x.1))
    }

    /// The mask for the references: `scale` where kept and zero where dropped.
    pub fn factors(self, rows: &[u32], columns: &[u32], device: &Device) -> Result<Tensor> {
        let columns: Vec<u32> = columns.iter().map(|&place| self.column(place)).collect();
        let factors = rows.iter().map(|&place| self.row(place)).flat_map(|row| {
            columns.iter().map(move |column| match (row ^ column).wrapping_mul(SPREAD) >= self.threshold {
                true => self.scale,
                false => 0.0,
            })
        });
        Tensor::from_vec(factors.collect(), (rows.len(), columns.len()), device)
    }
}

impl Dropout {
    /// Drops a share `rate` of the elements, and scales the rest by `1 / (1 - rate)`. `key` names
    /// the seed, step and site. A rate of zero gives `None`.
    pub fn new(rate: f32, key: Key, rows: &Places) -> Result<Option<Self>> {
        if !(0.0..1.0).contains(&rate) {
            bail!("the dropout rate must be at least 0 and below 1, not {rate}");
        }
        let threshold = (f64::from(rate) * 2f64.powi(32)) as u32;
        let hash = Hash { key: key.bits(), threshold, scale: 1.0 / (1.0 - rate) };
        Ok((rate > 0.0).then(|| Self { hash, rows: rows.clone() }))
    }

    /// The mask as a `[tokens, width]` tensor to multiply by, for ordinary candle code.
    pub fn mask(&self, backend: &Backend, width: usize) -> Result<Tensor> {
        let ones = Tensor::ones((self.rows.0.len(), width), DType::F32, backend.device())?;
        apply(backend, &ones, Some(self), 1.0, DType::F32)
    }

    pub(crate) fn check(dropout: Option<&Self>, rows: usize) -> Result<()> {
        match dropout.map(|dropout| dropout.rows.0.len()) {
            Some(places) if places != rows => bail!("dropout has {places} places for {rows} tokens"),
            _ => Ok(()),
        }
    }

    /// `x` times the mask, in plain candle ops.
    pub(crate) fn reference(dropout: Option<&Self>, x: &Tensor) -> Result<Tensor> {
        let Some(dropout) = dropout else { return Ok(x.clone()) };
        let columns: Vec<u32> = (0..x.dim(1)? as u32).collect();
        x * dropout.hash.factors(&dropout.rows.0, &columns, x.device())?
    }
}

/// `scale * dropout(x)` in `dtype`, which is also its own backward pass. `x` is `[tokens, width]`.
pub fn apply(
    backend: &Backend,
    x: &Tensor,
    dropout: Option<&Dropout>,
    scale: f32,
    dtype: DType,
) -> Result<Tensor> {
    if dropout.is_none() && scale == 1.0 && dtype == x.dtype() {
        return Ok(x.detach());
    }
    run(backend, None, x, dropout, scale, dtype)
}

/// `residual + dropout(x)` in f32. Both are `[tokens, width]`.
pub fn add(backend: &Backend, residual: &Tensor, x: &Tensor, dropout: Option<&Dropout>) -> Result<Tensor> {
    check::shape("the residual", residual, x.dims())?;
    run(backend, Some(residual), x, dropout, 1.0, DType::F32)
}

fn run(
    backend: &Backend,
    residual: Option<&Tensor>,
    x: &Tensor,
    dropout: Option<&Dropout>,
    scale: f32,
    dtype: DType,
) -> Result<Tensor> {
    Dropout::check(dropout, check::matrix("dropout's input", x)?.0)?;
    match &backend.kind {
        Kind::Cpu(isa) => cpu::run(*isa, residual, x, dropout, scale)?.to_dtype(dtype),
        Kind::Cuda(gpu) => {
            let out = gpu.empty(x.shape(), dtype)?;
            cuda::write(gpu, residual, x, dropout, scale, &out).map(|()| out)
        }
        Kind::Reference => {
            let kept = (Dropout::reference(dropout, &x.detach())? * f64::from(scale))?;
            residual.map_or(Ok(kept.clone()), |residual| residual.detach() + kept)?.to_dtype(dtype)
        }
    }
}
