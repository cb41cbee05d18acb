//! Moving rows by index: embedding lookups, their gradients, and cache writes.

mod cpu;
mod cuda;

use std::sync::Arc;

use candle_core::{Result, Tensor, bail};

use crate::backend::{Backend, Kind};
use crate::check;
use crate::gpu::Words;

/// Row numbers of a table.
#[derive(Clone, Debug)]
pub struct Indices(Arc<Words>);

impl FromIterator<u32> for Indices {
    fn from_iter<I: IntoIterator<Item = u32>>(indices: I) -> Self {
        Self(Arc::new(indices.into_iter().collect()))
    }
}

impl Indices {
    /// The row numbers.
    pub fn values(&self) -> &[u32] {
        &self.0
    }

    pub(crate) fn words(&self) -> &Words {
        &self.0
    }

    /// `table[indices]`, as `[indices, width]`.
    pub fn gather(&self, backend: &Backend, table: &Tensor) -> Result<Tensor> {
        self.check(table)?;
        match &backend.kind {
            Kind::Cpu(isa) => cpu::gather(*isa, &self.0, table),
            Kind::Cuda(gpu) => cuda::gather(gpu, &self.0, table),
            Kind::Reference => table.detach().contiguous()?.index_select(&self.tensor(table)?, 0),
        }
    }

    /// [`gather`](Self::gather) as a node of candle's autograd. candle's own `index_select` has a
    /// backward pass that visits the rows one after another, even on a GPU.
    pub fn gather_tracked(&self, backend: &Backend, table: &Tensor) -> Result<Tensor> {
        let rows = self.gather(backend, &table.contiguous()?)?;
        let (indices, backend, like) = (self.clone(), backend.clone(), table.detach());
        crate::track([table; 3], &rows, move |d_rows| {
            let d_table = like.zeros_like()?;
            indices.add(&backend, &d_table, d_rows)?;
            Ok([Some(d_table), None, None])
        })
    }

    /// `table[indices] += rows` in place: the backward pass of [`gather`](Self::gather).
    pub fn add(&self, backend: &Backend, table: &Tensor, rows: &Tensor) -> Result<()> {
        self.check_write(table, rows)?;
        match &backend.kind {
            Kind::Cpu(_) => cpu::add(&self.0, table, rows),
            Kind::Cuda(gpu) => cuda::add(gpu, &self.0, table, rows),
            Kind::Reference => table.scatter_add_set(&self.spread(rows)?, &rows.contiguous()?, 0),
        }
    }

    /// `table[indices] = rows` in place. The indices should differ.
    pub fn set(&self, backend: &Backend, table: &Tensor, rows: &Tensor) -> Result<()> {
        self.check_write(table, rows)?;
        match &backend.kind {
            Kind::Cpu(isa) => cpu::set(*isa, &self.0, table, rows),
            Kind::Cuda(gpu) => cuda::set(gpu, &self.0, table, rows),
            Kind::Reference => table.scatter_set(&self.spread(rows)?, &rows.contiguous()?, 0),
        }
    }

    fn tensor(&self, beside: &Tensor) -> Result<Tensor> {
        self.0.on(beside.device())
    }

    /// An index for each element, as candle's scatter wants.
    fn spread(&self, rows: &Tensor) -> Result<Tensor> {
        self.tensor(rows)?.unsqueeze(1)?.broadcast_as(rows.shape())?.contiguous()
    }

    fn check(&self, table: &Tensor) -> Result<usize> {
        let (rows, width) = check::matrix("a table", table)?;
        self.check_within(rows).map(|()| width)
    }

    pub(crate) fn check_within(&self, rows: usize) -> Result<()> {
        match self.0.iter().max() {
            None => bail!("no rows were asked of a table"),
            Some(&index) if index as usize >= rows => {
                bail!("index {index} is outside a table of {rows} rows")
            }
            Some(_) => Ok(()),
        }
    }

    fn check_write(&self, table: &Tensor, rows: &Tensor) -> Result<()> {
        check::shape("the rows for a table", rows, &[self.0.len(), self.check(table)?])?;
        check::destination("a table", table, &[rows])
    }
}
