//! A block of an 8-bit weight, and 8-bit tokens to multiply it by, on `rten-gemm`'s integer kernels.
//!
//! Each output's weights have one scale, around zero. Each token has a scale and a zero point, so a
//! ReLU's output, which is never negative, gets all 8 bits. The sums are exact, so a token's result
//! does not depend on its batch.

use candle_core::{Error, Result, bail};
use pulp::Simd;
use rten_gemm::{
    GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedAMatrix, PackedBMatrix, QuantParams,
};
use rten_tensor::NdTensorView;

use crate::host::{At, Floats, Isa, Matrix, each, vectorized};

/// The outputs in a block and the tokens in a strip: the most that `rten-gemm` leaves on one thread.
pub(super) const OUTPUTS: usize = 128;
pub(super) const TOKENS: usize = 64;
/// With more, a sum could overflow 32 bits.
const MOST_INPUTS: usize = 1 << 16;
/// Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
const ROUND: f32 = 12_582_912.0;

thread_local!(static GEMM: GemmExecutor<u8, i8, i32> = GemmExecutor::new());

pub(super) struct Block {
    packed: PackedBMatrix<i8>,
    /// What one step is worth, for each output.
    pub scales: Vec<f32>,
}

pub(super) struct Strip {
    packed: PackedAMatrix<u8>,
    /// What one step is worth, for each token.
    pub scales: Vec<f32>,
}

impl Block {
    /// `weight` is `[outputs, inputs]`.
    pub fn new(isa: Isa, weight: &[[u8; 4]], inputs: usize) -> Result<Self> {
        if inputs > MOST_INPUTS {
            bail!("int8 takes layers of at most {MOST_INPUTS} inputs, not {inputs}");
        }
        // x86 without VNNI adds pairs of products in 16 bits, which only 7-bit weights fit.
        let steps = if GEMM.with(GemmExecutor::may_saturate) { 63.0 } else { 127.0 };
        let (mut rounded, mut scales) = (vec![0i8; weight.len()], Vec::with_capacity(OUTPUTS));
        vectorized!(isa, |simd| for (row, to) in weight.chunks(inputs).zip(rounded.chunks_mut(inputs)) {
            let (below, above) = extent(
                simd,
                inputs,
                #[inline(always)]
                |at| at.stored(row),
            );
            let scale = step(if below > above { below } else { above }, steps);
            for (to, value) in to.iter_mut().zip(row) {
                *to = (f32::from_ne_bytes(*value) * scale.recip() + ROUND).to_bits() as i8;
            }
            scales.push(scale);
        });
        let rounded = NdTensorView::from_data([scales.len(), inputs], &rounded[..]);
        Ok(Self { packed: GEMM.with(|gemm| gemm.prepack_b(rounded.transposed())), scales })
    }

    /// Sets `sums`, `[tokens, outputs]`, in steps of both operands.
    pub fn multiply(&self, x: &Strip, sums: &mut [i32]) -> Result<()> {
        let (x, weight) = (GemmInputA::Packed(&x.packed), GemmInputB::Packed(&self.packed));
        GEMM.with(|gemm| gemm.gemm(sums, x, weight, GemmOptions::default())).map_err(Error::wrap)
    }
}

impl Strip {
    pub fn new(isa: Isa, x: Matrix) -> Result<Self> {
        let mut rounded = vec![0u8; x.rows * x.columns];
        let (mut scales, mut zeros) = (Vec::with_capacity(x.rows), Vec::with_capacity(x.rows));
        vectorized!(isa, |simd| for (token, to) in rounded.chunks_mut(x.columns).enumerate() {
            let row = x.row(token);
            let (below, above) = extent(
                simd,
                x.columns,
                #[inline(always)]
                |at| at.get(row),
            );
            // One step is kept spare, since zero must fall on a step.
            let scale = step(below + above, 254.0);
            let zero = (below * scale.recip()).ceil();
            for (to, value) in to.iter_mut().zip(row) {
                *to = (value * scale.recip() + (zero + ROUND)).to_bits() as u8;
            }
            scales.push(scale);
            zeros.push(zero as u8);
        });
        let rounded = NdTensorView::from_data([x.rows, x.columns], &rounded[..]);
        let packed = GEMM.with(|gemm| gemm.prepack_a_quantized(rounded, QuantParams { zero_point: &zeros }));
        Ok(Self { packed: packed.map_err(Error::wrap)?, scales })
    }
}

/// The size of each of `steps` that cover `range`. It is never zero, and NaN stays NaN.
#[inline(always)]
fn step(range: f32, steps: f32) -> f32 {
    if range < 1e-30 { 1.0 } else { range / steps }
}

/// How far a row reaches below zero and above it. Both are NaN unless every value is finite.
#[inline(always)]
fn extent<S: Simd>(simd: S, length: usize, get: impl Fn(At<S>) -> Floats<S>) -> (f32, f32) {
    let [mut below, mut above, mut poison] = [Floats::splat(simd, 0.0); 3];
    each(
        simd,
        length,
        #[inline(always)]
        |at| {
            let x = get(at);
            (below, above, poison) = (below.max(-x), above.max(x), poison + x * 0.0);
        },
    );
    let poison = poison.sum();
    (below.largest() + poison, above.largest() + poison)
}
