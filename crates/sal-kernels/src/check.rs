//! Argument checks that every backend shares.

use candle_core::{Result, Tensor, bail};

/// Refuses a tensor that does not have the shape `want`.
pub(crate) fn shape(what: &str, tensor: &Tensor, want: &[usize]) -> Result<()> {
    if tensor.dims() != want {
        bail!("{what} has shape {:?}, expected {want:?}", tensor.dims());
    }
    Ok(())
}

/// The rows and columns of a matrix that has at least one of each.
pub(crate) fn matrix(what: &str, tensor: &Tensor) -> Result<(usize, usize)> {
    match *tensor.dims() {
        [rows, columns] if rows > 0 && columns > 0 => Ok((rows, columns)),
        ref dims => bail!("{what} has shape {dims:?}, expected a matrix that is not empty"),
    }
}

/// Refuses an in-place destination that is strided, or shares storage with an operand. candle locks
/// a whole storage, so even disjoint views of one would deadlock.
pub(crate) fn destination(what: &str, tensor: &Tensor, operands: &[&Tensor]) -> Result<()> {
    let address = |tensor: &Tensor| std::ptr::from_ref(&*tensor.storage_and_layout().0).addr();
    if !tensor.is_contiguous() {
        bail!("{what} is written in place, so it must be contiguous");
    }
    if operands.iter().any(|operand| address(operand) == address(tensor)) {
        bail!("{what} is written in place, so it must not share storage with an operand");
    }
    Ok(())
}

/// Sets `to += x` with plain candle ops.
pub(crate) fn add_in_place(to: &Tensor, x: &Tensor) -> Result<()> {
    to.slice_set(&(to + x)?, 0, 0)
}
