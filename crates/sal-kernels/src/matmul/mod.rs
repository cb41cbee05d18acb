//! Matrix products. Either operand may be a transposed view.

mod cpu;
mod cuda;

use candle_core::{DType, Result, Tensor};

use crate::backend::{Backend, Kind};
use crate::{check, host};

/// `left * right`.
///
/// # Shapes
/// - left: `[rows, depth]`; right: `[depth, columns]`
/// - returns: `[rows, columns]`
pub fn product(backend: &Backend, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    product_as(backend, left, right, left.dtype())
}

/// [`product`] with a result in `dtype`: that of the operands, or f32.
pub(crate) fn product_as(backend: &Backend, left: &Tensor, right: &Tensor, dtype: DType) -> Result<Tensor> {
    let shape = shape(left, right)?;
    match &backend.kind {
        Kind::Cpu(isa) => Ok(host::create(&shape[..], |out| cpu::run(*isa, left, right, out, false))?.0),
        Kind::Cuda(gpu) => {
            let out = gpu.empty(&shape[..], dtype)?;
            cuda::run(gpu, left, right, &out, false).map(|()| out)
        }
        Kind::Reference => reference(left, right),
    }
}

/// `sum += left * right`, in place.
pub fn accumulate(backend: &Backend, sum: &Tensor, left: &Tensor, right: &Tensor) -> Result<()> {
    check::shape("a product's sum", sum, &shape(left, right)?)?;
    check::destination("a product's sum", sum, &[left, right])?;
    match &backend.kind {
        Kind::Cpu(isa) => host::write(sum, |out| cpu::run(*isa, left, right, out, true)),
        Kind::Cuda(gpu) => cuda::run(gpu, left, right, sum, true),
        Kind::Reference => check::add_in_place(sum, &reference(left, right)?),
    }
}

fn reference(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    // candle multiplies only contiguous matrices and their transposes.
    let dense = |x: &Tensor| if x.t()?.is_contiguous() { Ok(x.detach()) } else { x.detach().contiguous() };
    dense(left)?.matmul(&dense(right)?)
}

fn shape(left: &Tensor, right: &Tensor) -> Result<[usize; 2]> {
    let (rows, depth) = check::matrix("a product's left operand", left)?;
    let (_, columns) = check::matrix("a product's right operand", right)?;
    check::shape("a product's right operand", right, &[depth, columns])?;
    Ok([rows, columns])
}
