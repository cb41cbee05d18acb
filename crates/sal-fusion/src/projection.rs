//! `RMSNorm(Linear(x))`, the form of every visual term in equations 1 and 2.
//!
//! It is written in plain tensor operations, because candle-nn's fused norm cuts the gradient.

use candle_core::{DType, Result, Tensor};
use candle_nn::{Init, VarBuilder};

/// T5's value.
const EPSILON: f64 = 1e-6;

/// A linear layer with a bias, then T5's norm.
#[derive(Debug, Clone)]
pub(crate) struct Projection {
    weight: Tensor, // [width, input]
    bias: Tensor,   // [width]
    gain: Tensor,   // [width]
}

impl Projection {
    pub fn new(input: usize, width: usize, vb: VarBuilder) -> Result<Self> {
        let bound = (input as f64).sqrt().recip();
        let uniform = Init::Uniform { lo: -bound, up: bound };
        Ok(Self {
            weight: vb.get_with_hints((width, input), "linear.weight", uniform)?,
            bias: vb.get_with_hints(width, "linear.bias", uniform)?,
            gain: vb.get_with_hints(width, "norm.weight", Init::Const(1.0))?,
        })
    }

    /// Projects the given rows of `features`. `rows` is strictly increasing, and not empty.
    ///
    /// # Shapes
    /// - `features`: `[regions, input]`
    /// - returns: `[rows, width]`
    pub fn features(&self, features: &Tensor, rows: &[u32]) -> Result<Tensor> {
        let mut features = features.contiguous()?;
        if rows.len() < features.dim(0)? {
            features = features.index_select(&Tensor::new(rows, features.device())?, 0)?;
        }
        let dtype = self.weight.dtype();
        let features = features.to_dtype(dtype)?.to_device(self.weight.device())?;
        let linear =
            features.matmul(&self.weight.t()?)?.broadcast_add(&self.bias)?.to_dtype(precise(dtype))?;
        let scale = inverse_root(&linear.sqr()?.sum_keepdim(1)?, self.gain.elem_count())?;
        linear.broadcast_mul(&scale)?.to_dtype(dtype)?.broadcast_mul(&self.gain)
    }

    /// The same function for an input of width 4, with only one `[boxes, width]` tensor in the graph.
    ///
    /// With `x` a box followed by 1, and `A` the weight followed by the bias, the linear layer is `A x`. Its
    /// sum of squares is `x' (A' A) x`, a 5 x 5 form, so the norm can scale `x` and `A` before they are
    /// multiplied.
    ///
    /// # Shapes
    /// - returns: `[boxes, width]`
    pub fn boxes(&self, boxes: &[[f32; 4]]) -> Result<Tensor> {
        let dtype = precise(self.weight.dtype());
        let x = boxes.iter().flat_map(|&[x1, y1, x2, y2]| [x1, y1, x2, y2, 1.0]).collect();
        let x = Tensor::from_vec(x, (boxes.len(), 5), self.weight.device())?.to_dtype(dtype)?;
        let a = Tensor::cat(&[&self.weight, &self.bias.unsqueeze(1)?], 1)?.to_dtype(dtype)?;

        // Rounding can take the form just below zero where `A x` vanishes.
        let squares = (x.matmul(&a.t()?.matmul(&a)?)? * &x)?.sum_keepdim(1)?.relu()?;
        let x = x.broadcast_mul(&inverse_root(&squares, self.gain.elem_count())?)?;
        let a = a.broadcast_mul(&self.gain.to_dtype(dtype)?.unsqueeze(1)?)?;
        x.matmul(&a.t()?)?.to_dtype(self.weight.dtype())
    }
}

/// The dtype for long sums: at least `f32`.
pub(crate) fn precise(dtype: DType) -> DType {
    if dtype == DType::F64 { DType::F64 } else { DType::F32 }
}

/// `1 / sqrt(mean square + epsilon)`, from sums of `width` squares.
fn inverse_root(squares: &Tensor, width: usize) -> Result<Tensor> {
    squares.affine((width as f64).recip(), EPSILON)?.sqrt()?.recip()
}
