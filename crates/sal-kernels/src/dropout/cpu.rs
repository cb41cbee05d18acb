//! Dropout over the rows of a matrix, with the residual added in the same pass.

use candle_core::{Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

use super::{Dropout, Hash};
use crate::host::{self, At, Floats, Isa, Read, each, rows_per_task, vectorized};

/// A mask with its columns hashed, for kernels that apply dropout as they go.
pub(crate) struct Mask<'a> {
    dropout: Option<&'a Dropout>,
    columns: Vec<u32>,
}

/// One row of a [`Mask`].
#[derive(Clone, Copy)]
pub(crate) struct MaskRow<'a>(Option<(Hash, u32)>, &'a [u32]);

impl<'a> Mask<'a> {
    pub fn new(dropout: Option<&'a Dropout>, width: usize) -> Self {
        let columns =
            dropout.map(|dropout| (0..width as u32).map(|column| dropout.hash.column(column)).collect());
        Self { dropout, columns: columns.unwrap_or_default() }
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> MaskRow<'_> {
        MaskRow(
            self.dropout.map(|dropout| (dropout.hash, dropout.hash.row(dropout.rows.0[row]))),
            &self.columns,
        )
    }
}

impl MaskRow<'_> {
    #[inline(always)]
    pub fn apply<S: Simd>(self, at: At<S>, x: Floats<S>) -> Floats<S> {
        match self.0 {
            Some((hash, row)) => hash.keep(row, at.bits(self.1), x * hash.scale),
            None => x,
        }
    }
}

pub(super) fn run(
    isa: Isa,
    residual: Option<&Tensor>,
    x: &Tensor,
    dropout: Option<&Dropout>,
    scale: f32,
) -> Result<Tensor> {
    let (rows, width) = x.dims2()?;
    let (x, residual) = (Read::new(x), residual.map(Read::new));
    let (x, residual) = (x.slice()?, residual.as_ref().map(Read::slice).transpose()?);
    let mask = Mask::new(dropout, width);
    let (out, ()) = host::create((rows, width), |out| {
        out.par_chunks_mut(width).enumerate().with_min_len(rows_per_task(width)).for_each(|(row, out)| {
            let (x, residual) =
                (&x[row * width..][..width], residual.map(|all| &all[row * width..][..width]));
            let mask = mask.row(row);
            vectorized!(isa, |simd| each(
                simd,
                width,
                #[inline(always)]
                |at| {
                    let kept = mask.apply(at, at.get(x) * scale);
                    at.set(
                        out,
                        match residual {
                            Some(residual) => kept + at.get(residual),
                            None => kept,
                        },
                    );
                }
            ))
        });
        Ok(())
    })?;
    Ok(out)
}
