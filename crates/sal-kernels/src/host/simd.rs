//! Vectors with operators, over whichever instruction set the processor has.

use std::ops::{Add, Div, Mul, Neg, Sub};

use pulp::{Arch, Simd};

/// A SIMD instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub(crate) Arch);

/// Runs `$body` compiled for the instruction set `$isa`. Whatever it calls with vectors must be
/// `#[inline(always)]`, or is compiled without that set.
#[rustfmt::skip]
macro_rules! vectorized {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa.0 {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            pulp::Arch::V4($simd) => $crate::host::enter($simd, #[inline(always)] || $body),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            pulp::Arch::V3($simd) => $crate::host::enter($simd, #[inline(always)] || $body),
            #[cfg(target_arch = "aarch64")]
            pulp::Arch::Neon($simd) => $crate::host::enter($simd, #[inline(always)] || $body),
            _ => {
                let $simd = pulp::Scalar;
                $crate::host::enter($simd, #[inline(always)] || $body)
            }
        }
    };
}
pub(crate) use vectorized;

/// The `FnOnce` bound matters: a closure inferred as `FnMut` would be called through a shim that is
/// not inlined, and so lose the instruction set.
#[inline(always)]
pub(crate) fn enter<S: Simd, T>(simd: S, body: impl FnOnce() -> T) -> T {
    simd.vectorize(body)
}

impl Isa {
    /// The widest set.
    pub fn best() -> Self {
        Self(Arch::new())
    }

    /// Every set that can run here, widest first.
    pub fn available() -> Vec<Self> {
        let mut all = vec![Self::best()];
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        all.extend(pulp::x86::V3::try_new().map(|simd| Self(Arch::V3(simd))));
        all.push(Self(Arch::Scalar));
        all.dedup_by_key(|isa| isa.lanes());
        all
    }

    /// The f32 values in a vector.
    pub(crate) fn lanes(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            S::F32_LANES
        }
        vectorized!(self, |simd| of(simd))
    }
}

impl std::fmt::Display for Isa {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self.lanes() {
            16 => "avx512",
            8 => "avx2",
            4 => "neon",
            _ => "scalar",
        })
    }
}

/// A vector of f32.
#[derive(Clone, Copy)]
pub(crate) struct Floats<S: Simd>(pub S, pub S::f32s);

/// A vector of u32.
#[derive(Clone, Copy)]
pub(crate) struct Bits<S: Simd>(pub S::u32s);

macro_rules! operator {
    ($trait:ident, $method:ident, $op:ident) => {
        impl<S: Simd> $trait for Floats<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$op(self.1, other.1))
            }
        }
        impl<S: Simd> $trait<f32> for Floats<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(self.all(other))
            }
        }
    };
}
operator!(Add, add, add_f32s);
operator!(Sub, sub, sub_f32s);
operator!(Mul, mul, mul_f32s);
operator!(Div, div, div_f32s);

impl<S: Simd> Neg for Floats<S> {
    type Output = Self;
    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0, self.0.neg_f32s(self.1))
    }
}

impl<S: Simd> Floats<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    /// `value` in every lane.
    #[inline(always)]
    pub fn all(self, value: f32) -> Self {
        Self::splat(self.0, value)
    }

    /// The first lanes of `from`.
    #[inline(always)]
    pub fn load(simd: S, from: &[f32]) -> Self {
        Self(simd, bytemuck::pod_read_unaligned(bytemuck::cast_slice(&from[..S::F32_LANES])))
    }

    #[inline(always)]
    pub fn store(self, to: &mut [f32]) {
        to[..S::F32_LANES].copy_from_slice(bytemuck::cast_slice(std::slice::from_ref(&self.1)));
    }

    /// `self * factor + term`, fused where the processor can.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.1, term.1))
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self(self.0, self.0.max_f32s(self.1, other.1))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, self.0.abs_f32s(self.1))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f32s(self.1))
    }

    /// `yes` where `self < bound`; `no` elsewhere, NaN included.
    #[inline(always)]
    pub fn below(self, bound: f32, yes: Self, no: Self) -> Self {
        Self(self.0, self.0.select_f32s(self.0.less_than_f32s(self.1, self.all(bound).1), yes.1, no.1))
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.reduce_sum_f32s(self.1)
    }

    #[inline(always)]
    pub fn largest(self) -> f32 {
        self.0.reduce_max_f32s(self.1)
    }

    /// The polynomial with these coefficients, highest power first.
    #[inline(always)]
    pub fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut sum = self.all(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.mul_add(self, self.all(coefficient));
        }
        sum
    }

    /// e^x for x up to 88, within 4e-7 relative. NaN stays NaN. Below -60 the result is exactly zero,
    /// so that later products stay clear of subnormals, which are slow on many processors.
    #[inline(always)]
    pub fn exp(self) -> Self {
        // Adding 1.5 * 2^23 rounds to an integer n, left in the low bits with the exponent's bias.
        const ROUND: f32 = 12_582_912.0 + 127.0;
        let simd = self.0;
        let rounded = self.mul_add(self.all(std::f32::consts::LOG2_E), self.all(ROUND));
        let n = rounded - ROUND;
        // ln 2 in two parts, the first short enough that n times it is exact.
        let rest = n.mul_add(self.all(-0.693_359_4), self);
        let rest = n.mul_add(self.all(2.121_944_4e-4), rest);
        let power = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded.1), simd.splat_u32s(23));
        let series = rest.polynomial([1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
        self.below(-60.0, self.all(0.0), series * Self(simd, simd.transmute_f32s_u32s(power)))
    }

    /// 1 / (1 + e^-x).
    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        let small = (-self.abs()).exp();
        self.below(0.0, small, self.all(1.0)) / (small + 1.0)
    }
}

impl<S: Simd> Bits<S> {
    /// The first lanes of `from`.
    #[inline(always)]
    pub fn load(from: &[u32]) -> Self {
        Self(bytemuck::pod_read_unaligned(bytemuck::cast_slice(&from[..S::U32_LANES])))
    }
}

/// One vector's place in a row. The last may be short.
#[derive(Clone, Copy)]
pub(crate) struct At<S: Simd> {
    simd: S,
    start: usize,
    count: usize,
}

/// Visits a row of `length` values a vector at a time.
#[inline(always)]
pub(crate) fn each<S: Simd>(simd: S, length: usize, mut visit: impl FnMut(At<S>)) {
    let mut start = 0;
    while start + S::F32_LANES <= length {
        visit(At { simd, start, count: S::F32_LANES });
        start += S::F32_LANES;
    }
    if start < length {
        visit(At { simd, start, count: length - start });
    }
}

/// The largest of a row's values and `floor`.
#[inline(always)]
pub(crate) fn largest<S: Simd>(simd: S, row: &[f32], floor: f32) -> f32 {
    let mut top = Floats::splat(simd, floor);
    each(
        simd,
        row.len(),
        #[inline(always)]
        |at| top = top.max(at.get_or(row, floor)),
    );
    top.largest()
}

impl<S: Simd> At<S> {
    /// Lanes past the end of the row hold zero.
    #[inline(always)]
    pub fn get(self, row: &[f32]) -> Floats<S> {
        self.get_or(row, 0.0)
    }

    /// Lanes past the end of the row hold `fill`.
    #[inline(always)]
    pub fn get_or(self, row: &[f32], fill: f32) -> Floats<S> {
        Floats(self.simd, self.read(row, self.simd.splat_f32s(fill)))
    }

    /// [`get`](Self::get) from a long run of a file's values, which may lie at any address. It also
    /// asks for the next page, since the processor reads ahead only within one.
    #[inline(always)]
    pub fn stored(self, row: &[[u8; 4]]) -> Floats<S> {
        super::prefetch(row.as_ptr().wrapping_add(self.start + 1024).cast());
        Floats(self.simd, self.read(row, self.simd.splat_f32s(0.0)))
    }

    /// [`get`](Self::get) from values of another type.
    #[inline(always)]
    pub fn converted<T: Copy>(self, row: &[T], convert: impl Fn(T) -> f32) -> Floats<S> {
        let mut vector = self.simd.splat_f32s(0.0);
        let lanes: &mut [f32] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut vector));
        for (lane, &value) in lanes.iter_mut().zip(&row[self.start..self.start + self.count]) {
            *lane = convert(value);
        }
        Floats(self.simd, vector)
    }

    #[inline(always)]
    pub fn bits(self, row: &[u32]) -> Bits<S> {
        Bits(self.read(row, self.simd.splat_u32s(0)))
    }

    #[inline(always)]
    fn read<T: bytemuck::Pod, V: bytemuck::Pod>(self, row: &[T], mut vector: V) -> V {
        let lanes: &mut [T] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut vector));
        lanes[..self.count].copy_from_slice(&row[self.start..self.start + self.count]);
        vector
    }

    #[inline(always)]
    pub fn set(self, row: &mut [f32], value: Floats<S>) {
        let lanes: &[f32] = bytemuck::cast_slice(std::slice::from_ref(&value.1));
        row[self.start..self.start + self.count].copy_from_slice(&lanes[..self.count]);
    }

    #[inline(always)]
    pub fn add(self, row: &mut [f32], value: Floats<S>) {
        self.set(row, self.get(row) + value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_matches_the_standard_library() {
        let mut xs: Vec<f32> = (-5999..8800).map(|i| i as f32 / 100.0).collect();
        let finite = xs.len();
        xs.extend([-61.0, f32::MIN, f32::NEG_INFINITY, f32::NAN]);
        for isa in Isa::available() {
            let mut ys = vec![1.0; xs.len()];
            vectorized!(isa, |simd| each(simd, xs.len(), |at| at.set(&mut ys, at.get(&xs).exp())));
            for (&x, &y) in xs.iter().zip(&ys).take(finite) {
                assert!((f64::from(y) / f64::from(x).exp() - 1.0).abs() < 4e-7, "{isa}: exp({x}) = {y}");
            }
            assert_eq!(ys[finite..finite + 3], [0.0; 3], "{isa}");
            assert!(ys[finite + 3].is_nan(), "{isa}");
        }
    }
}
