//! Matrix products. Either operand may be a transposed view.

mod cpu;

use candle_core::{Result, Tensor};

use crate::backend::{Backend, Kind};
use crate::{check, host};

/// `left * right`.
///
/// # Shapes
/// - left: `[rows, depth]`; right: `[depth, columns]`
/// - returns: `[rows, columns]`
pub fn product(backend: &Backend, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let shape = shape(left, right)?;
    match &backend.kind {
        Kind::Cpu(isa) => Ok(host::create(&shape[..], |out| cpu::run(*isa, left, right, out, false))?.0),
        Kind::Reference => reference(left, right),
    }
}

/// `sum += left * right`, in place.
pub fn accumulate(backend: &Backend, sum: &Tensor, left: &Tensor, right: &Tensor) -> Result<()> {
    check::shape("a product's sum", sum, &shape(left, right)?)?;
    check::destination("a product's sum", sum, &[left, right])?;
    match &backend.kind {
        Kind::Cpu(isa) => host::write(sum, |out| cpu::run(*isa, left, right, out, true)),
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
