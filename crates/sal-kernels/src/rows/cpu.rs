//! Row copies on the CPU. A table may be bf16, and rows are f32.

use candle_core::{DType, Result, Tensor, bail};
use half::bf16;
use rayon::prelude::*;

use crate::host::{self, Disjoint, Element, Isa, Matrix, Read, each, rows_per_task, vectorized};

fn row_major<'a, T: Element>(tensor: &'a Read) -> Result<Matrix<'a, T>> {
    let matrix = tensor.matrix_of()?;
    if matrix.column_stride != 1 && matrix.columns > 1 {
        bail!("rows are copied only from a matrix whose columns are adjacent");
    }
    Ok(matrix)
}

pub(super) fn gather(isa: Isa, indices: &[u32], table: &Tensor) -> Result<Tensor> {
    fn from<T: Element>(isa: Isa, indices: &[u32], table: Matrix<T>) -> Result<Tensor> {
        let (rows, ()) = host::create((indices.len(), table.columns), |out| {
            let rows =
                out.par_chunks_mut(table.columns).zip(indices).with_min_len(rows_per_task(table.columns));
            rows.for_each(|(out, &index)| {
                let row = table.row(index as usize);
                vectorized!(isa, |simd| each(
                    simd,
                    row.len(),
                    #[inline(always)]
                    |at| at.set(out, T::get(at, row))
                ))
            });
            Ok(())
        })?;
        Ok(rows)
    }
    match table.dtype() {
        DType::BF16 => from::<bf16>(isa, indices, row_major(&Read::new(table))?),
        _ => from::<f32>(isa, indices, row_major(&Read::new(table))?),
    }
}

pub(super) fn set(isa: Isa, indices: &[u32], table: &Tensor, rows: &Tensor) -> Result<()> {
    fn to<T: Element>(isa: Isa, indices: &[u32], table: &mut [T], rows: Matrix) -> Result<()> {
        let mut places: Vec<(u32, usize)> = indices.iter().copied().zip(0..).collect();
        places.sort_unstable();
        places.dedup_by_key(|(index, _)| *index);
        let table = Disjoint::new(table);
        places.into_par_iter().with_min_len(rows_per_task(rows.columns)).for_each(|(index, row)| {
            // SAFETY: no index is repeated.
            let to = unsafe { table.part(index as usize * rows.columns, rows.columns) };
            vectorized!(isa, |_simd| for (to, &value) in to.iter_mut().zip(rows.row(row)) {
                *to = T::rounded(value);
            })
        });
        Ok(())
    }
    let rows = Read::new(rows);
    match table.dtype() {
        DType::BF16 => host::write_as(table, |table| to::<bf16>(isa, indices, table, row_major(&rows)?)),
        _ => host::write(table, |table| to(isa, indices, table, row_major(&rows)?)),
    }
}

pub(super) fn add(indices: &[u32], table: &Tensor, rows: &Tensor) -> Result<()> {
    let rows = Read::new(rows);
    let rows: Matrix = row_major(&rows)?;
    host::write(table, |table| {
        for (row, &index) in indices.iter().enumerate() {
            let to = &mut table[index as usize * rows.columns..];
            to.iter_mut().zip(rows.row(row)).for_each(|(to, value)| *to += value);
        }
        Ok(())
    })
}
