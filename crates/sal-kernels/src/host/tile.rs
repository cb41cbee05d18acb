//! The register tile under every CPU matrix product, in attention as in linear layers.
//!
//! The left operand is broadcast a value at a time, so it may have any strides and needs no packing.
//! The right operand is read as vectors.

use pulp::Simd;

use super::memory::LINE;
use super::{Isa, Matrix, enter, vectorized};

/// The rows of a tile. With 4 vectors a row (2 where there are 16 registers), the sums, one row of
/// the right operand and one broadcast fill the register file.
pub(crate) const TILE_ROWS: usize = 6;

/// The left operand, `[rows, depth]`.
pub(crate) type Left<'a> = Matrix<'a>;

/// The right operand, `[depth, columns]`, in panels one tile wide.
#[derive(Clone, Copy)]
pub(crate) struct Right<'a> {
    pub data: &'a [f32],
    /// A multiple of the vector's lanes.
    pub columns: usize,
    pub row_stride: usize,
    /// From one panel to the next.
    pub panel_stride: usize,
}

impl<'a> Right<'a> {
    /// An ordinary row-major matrix.
    pub fn rows(isa: Isa, data: &'a [f32], columns: usize, row_stride: usize) -> Self {
        Self { data, columns, row_stride, panel_stride: isa.panel() }
    }
}

const fn tile_vectors<S: Simd>() -> usize {
    if S::REGISTER_COUNT >= 32 { 4 } else { 2 }
}

impl Isa {
    /// The columns of a tile.
    pub(crate) fn panel(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            tile_vectors::<S>() * S::F32_LANES
        }
        vectorized!(self, |simd| of(simd))
    }
}

/// Sets `out` to `left * right`, or adds that to it.
pub(crate) fn multiply(isa: Isa, left: Left, right: Right, out: &mut [f32], out_stride: usize, add: bool) {
    assert!((left.rows - 1) * out_stride + right.columns <= out.len());
    // SAFETY: `out` is long enough, and borrowed exclusively.
    unsafe { multiply_raw(isa, left, right, out.as_mut_ptr(), out_stride, add) }
}

/// [`multiply`] into a block of a matrix that other threads write too.
///
/// # Safety
/// The caller must have sole use of `left.rows` rows of `right.columns` values at `out`.
#[inline(never)]
pub(crate) unsafe fn multiply_raw(
    isa: Isa,
    left: Left,
    right: Right,
    out: *mut f32,
    out_stride: usize,
    add: bool,
) {
    let (panel, depth, last) = (isa.panel(), left.columns, right.columns - 1);
    assert!(right.columns.is_multiple_of(isa.lanes()) && depth > 0 && left.rows > 0);
    assert!((left.rows - 1) * left.row_stride + (depth - 1) * left.column_stride < left.data.len());
    assert!(right.panel_stride >= panel);
    assert!(
        last / panel * right.panel_stride + (depth - 1) * right.row_stride + last % panel < right.data.len()
    );
    // SAFETY: the operands' bounds are checked above, and the output's by the caller.
    vectorized!(isa, |simd| unsafe { tiles(simd, left, right, out, out_stride, add) })
}

struct Tile {
    depth: usize,
    left: *const f32,
    left_strides: (usize, usize),
    right: *const f32,
    right_stride: usize,
    out: *mut f32,
    out_stride: usize,
    add: bool,
    /// Whether to prefetch the left rows of a later tile, which may have to come from memory.
    stream: bool,
}

#[inline(always)]
unsafe fn tiles<S: Simd>(simd: S, left: Left, right: Right, out: *mut f32, out_stride: usize, add: bool) {
    let (most, vectors) = (tile_vectors::<S>(), right.columns / S::F32_LANES);
    let mut row = 0;
    while row < left.rows {
        // Two tiles of 4 rows keep the processor busier than one of 6 and one of 2.
        let rows = match left.rows - row {
            7 | 8 => 4,
            rest => rest.min(TILE_ROWS),
        };
        for panel in 0..vectors.div_ceil(most) {
            let tile = Tile {
                depth: left.columns,
                left: left.data.as_ptr().wrapping_add(row * left.row_stride),
                left_strides: (left.row_stride, left.column_stride),
                right: right.data.as_ptr().wrapping_add(panel * right.panel_stride),
                right_stride: right.row_stride,
                out: out.wrapping_add(row * out_stride + panel * most * S::F32_LANES),
                out_stride,
                add,
                stream: panel == 0 && left.column_stride == 1 && left.columns >= 128,
            };
            macro_rules! by_shape {
                ($($rows:literal)*) => {
                    match (rows, most.min(vectors - panel * most)) {
                        $(
                            ($rows, 1) => tile.run::<S, $rows, 1>(simd),
                            ($rows, 2) => tile.run::<S, $rows, 2>(simd),
                            ($rows, 3) if most > 2 => tile.run::<S, $rows, 3>(simd),
                            ($rows, 4) if most > 2 => tile.run::<S, $rows, 4>(simd),
                        )*
                        _ => unreachable!("a tile has 1 to 6 rows of 1 to 4 vectors"),
                    }
                };
            }
            // SAFETY: the tile lies inside the bounds that `multiply_raw` checked.
            unsafe { by_shape!(1 2 3 4 5 6) }
        }
        row += rows;
    }
}

impl Tile {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
    unsafe fn run<S: Simd, const ROWS: usize, const VECTORS: usize>(&self, simd: S) {
        // SAFETY: the caller vouches for `depth` steps of both operands and for the output tile.
        unsafe {
            enter(
                simd,
                #[inline(always)]
                || {
                    let place = |row: usize, vector: usize| {
                        self.out.add(row * self.out_stride + vector * S::F32_LANES).cast::<S::f32s>()
                    };
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            prefetch(place(row, vector).cast());
                        }
                    }
                    let mut sums = [[simd.splat_f32s(0.0); VECTORS]; ROWS];
                    let (mut left, mut right) = (self.left, self.right);
                    for step in 0..self.depth {
                        if self.stream && step % LINE == 0 {
                            for row in 0..ROWS {
                                prefetch(left.wrapping_add((row + 2 * TILE_ROWS) * self.left_strides.0));
                            }
                        }

                        let vectors = right.cast::<[S::f32s; VECTORS]>().read_unaligned();
                        for row in 0..ROWS {
                            let value = simd.splat_f32s(*left.add(row * self.left_strides.0));
                            for vector in 0..VECTORS {
                                sums[row][vector] =
                                    simd.mul_add_e_f32s(value, vectors[vector], sums[row][vector]);
                            }
                        }
                        left = left.wrapping_add(self.left_strides.1);
                        right = right.wrapping_add(self.right_stride);
                    }
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            let (to, sum) = (place(row, vector), sums[row][vector]);
                            to.write_unaligned(if self.add {
                                simd.add_f32s(to.read_unaligned(), sum)
                            } else {
                                sum
                            });
                        }
                    }
                },
            )
        }
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast())
    };
    let _ = address;
}
