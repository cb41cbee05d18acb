//! Transposing a block of a matrix.

use super::{Isa, Matrix};

const SIDE: usize = 8;

/// Writes `from`, whose columns are adjacent, so that its column `j` becomes row `j` of `to`.
pub(crate) fn transpose(isa: Isa, from: Matrix, to: &mut [f32], to_stride: usize) {
    let (mut rows, mut columns) = (0, 0);
    #[cfg(target_arch = "x86_64")]
    if isa.lanes() >= SIDE {
        (rows, columns) = (from.rows / SIDE * SIDE, from.columns / SIDE * SIDE);
        // SAFETY: an x86 instruction set with 8 lanes or more includes AVX.
        unsafe { squares(from.part(0, rows, 0, columns), to, to_stride) };
    }
    let _ = (isa, SIDE, &mut rows, &mut columns);
    for row in 0..from.rows {
        let done = if row < rows { columns } else { 0 };
        for (column, &value) in from.row(row).iter().enumerate().skip(done) {
            to[column * to_stride + row] = value;
        }
    }
}

/// Transposes a matrix whose sides are multiples of 8.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn squares(from: Matrix, to: &mut [f32], to_stride: usize) {
    use std::arch::x86_64::*;
    if from.rows == 0 || from.columns == 0 {
        return;
    }
    assert!((from.rows - 1) * from.row_stride + from.columns <= from.data.len());
    assert!((from.columns - 1) * to_stride + from.rows <= to.len());
    for row in (0..from.rows).step_by(SIDE) {
        for column in (0..from.columns).step_by(SIDE / 2) {
            // SAFETY: both matrices' last elements are checked above.
            unsafe {
                // Rows i and i + 4 share a vector, so two 4 x 4 transposes run side by side.
                let source = from.data.as_ptr().add(row * from.row_stride + column);
                let pair = |i: usize| {
                    _mm256_loadu2_m128(source.add((i + 4) * from.row_stride), source.add(i * from.row_stride))
                };
                let (a, b, c, d) = (pair(0), pair(1), pair(2), pair(3));
                let (ab, cd) = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
                let (ab_high, cd_high) = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
                let target = to.as_mut_ptr().add(column * to_stride + row);
                _mm256_storeu_ps(target, _mm256_shuffle_ps::<0x44>(ab, cd));
                _mm256_storeu_ps(target.add(to_stride), _mm256_shuffle_ps::<0xee>(ab, cd));
                _mm256_storeu_ps(target.add(2 * to_stride), _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                _mm256_storeu_ps(target.add(3 * to_stride), _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
            }
        }
    }
}
