//! Matrix products through cuBLAS.

use candle_core::{DType, Result, Tensor, bail};

use crate::gpu::{Command, Gemm, GemmOperand, Gpu, int};

/// cuBLAS is column-major, so it sees a row-major matrix as its transpose, and is asked for
/// `out^T = right^T * left^T`.
pub(super) fn run(gpu: &Gpu, left: &Tensor, right: &Tensor, out: &Tensor, add: bool) -> Result<()> {
    let dtypes = (left.dtype(), right.dtype(), out.dtype());
    if !matches!(
        dtypes,
        (DType::F32, DType::F32, DType::F32) | (DType::BF16, DType::BF16, DType::BF16 | DType::F32)
    ) {
        bail!("a product takes f32 or bf16 operands of one dtype, not {dtypes:?}");
    }
    let operand = |x: &Tensor| {
        let ((rows, columns), stride) = (x.dims2()?, x.stride());
        // A matrix with one row or column has no stride on that axis to speak of.
        let (transposed, leading) = if stride[1] == 1 && (rows == 1 || stride[0] >= columns) {
            (false, stride[0].max(columns))
        } else if stride[0] == 1 && (columns == 1 || stride[1] >= rows) {
            (true, stride[1].max(rows))
        } else {
            bail!("a product's operands need adjacent rows or adjacent columns")
        };
        let (address, bf16) = (gpu.address(x)?, x.dtype() == DType::BF16);
        Ok(GemmOperand { address, leading: int(leading)?, transposed, bf16 })
    };
    let (rows, depth) = left.dims2()?;
    let (a, b, c) = (operand(right)?, operand(left)?, operand(out)?);
    let gemm = Gemm { m: int(right.dim(1)?)?, n: int(rows)?, k: int(depth)?, a, b, c, add };
    gpu.submit(Command::Gemm(gemm), vec![left.clone(), right.clone(), out.clone()])
}
