//! Row copies on the CPU.

use candle_core::{Result, Tensor, bail};
use rayon::prelude::*;

use crate::host::{self, Matrix, Read, rows_per_task};

fn row_major<'a>(tensor: &'a Read) -> Result<Matrix<'a>> {
    let matrix = tensor.matrix()?;
    if matrix.column_stride != 1 && matrix.columns > 1 {
        bail!("rows are copied only from a matrix whose columns are adjacent");
    }
    Ok(matrix)
}

pub(super) fn gather(indices: &[u32], table: &Tensor) -> Result<Tensor> {
    let table = Read::new(table);
    let table = row_major(&table)?;
    let (rows, ()) = host::create((indices.len(), table.columns), |out| {
        let rows = out.par_chunks_mut(table.columns).zip(indices).with_min_len(rows_per_task(table.columns));
        rows.for_each(|(out, &index)| out.copy_from_slice(table.row(index as usize)));
        Ok(())
    })?;
    Ok(rows)
}

pub(super) fn scatter(
    indices: &[u32],
    table: &Tensor,
    rows: &Tensor,
    combine: impl Fn(&mut f32, f32),
) -> Result<()> {
    let rows = Read::new(rows);
    let rows = row_major(&rows)?;
    host::write(table, |table| {
        for (row, &index) in indices.iter().enumerate() {
            let to = &mut table[index as usize * rows.columns..];
            to.iter_mut().zip(rows.row(row)).for_each(|(to, &value)| combine(to, value));
        }
        Ok(())
    })
}
