//! The middle of a feed-forward layer: activation, optional gate and dropout in one pass.

mod cpu;
mod cuda;
mod reference;

use candle_core::{Result, Tensor, bail};

pub(crate) use self::cpu::evaluate;
use crate::backend::{Backend, Kind};
use crate::check;
use crate::dropout::Dropout;

/// sqrt(2 / pi) and the cubic term's weight, in the tanh form of GELU.
const GELU_TANH: (f64, f64) = (0.797_884_560_802_865_4, 0.044_715);
/// 1 / sqrt(2 pi).
const NORMAL_PEAK: f64 = 0.398_942_280_401_432_7;

/// A pointwise non-linearity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    /// `max(x, 0)`.
    Relu,
    /// `x` times the normal distribution function.
    Gelu,
    /// GELU's tanh approximation, transformers' `gelu_new`.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
}

impl Function {
    /// The function that transformers calls `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "relu" => Some(Self::Relu),
            "gelu" => Some(Self::Gelu),
            "gelu_new" | "gelu_pytorch_tanh" => Some(Self::GeluTanh),
            "silu" | "swish" => Some(Self::Silu),
            _ => None,
        }
    }
}

/// `dropout(f(x))`, or if gated `dropout(f(a) * b)` where `x` holds `a` and `b` side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activation {
    /// The non-linearity.
    pub function: Function,
    /// Whether the second half of each row multiplies the first.
    pub gated: bool,
}

impl Activation {
    /// # Shapes
    /// - x: `[tokens, width]`, or `[tokens, 2 * width]` if gated
    /// - returns: `[tokens, width]`
    pub fn forward(self, backend: &Backend, x: &Tensor, dropout: Option<&Dropout>) -> Result<Tensor> {
        let shape = self.output_shape(x, dropout)?;
        match &backend.kind {
            Kind::Cpu(isa) => cpu::run(*isa, self, x, None, shape, dropout),
            Kind::Cuda(gpu) => cuda::run(gpu, self, x, None, shape, dropout),
            Kind::Reference => reference::forward(self, &x.detach(), dropout),
        }
    }

    /// The gradient of `x`.
    pub fn backward(
        self,
        backend: &Backend,
        x: &Tensor,
        dy: &Tensor,
        dropout: Option<&Dropout>,
    ) -> Result<Tensor> {
        let shape = self.output_shape(x, dropout)?;
        check::shape("an activation's output gradient", dy, &shape)?;
        match &backend.kind {
            Kind::Cpu(isa) => cpu::run(*isa, self, x, Some(dy), shape, dropout),
            Kind::Cuda(gpu) => cuda::run(gpu, self, x, Some(dy), shape, dropout),
            Kind::Reference => reference::backward(self, &x.detach(), &dy.detach(), dropout),
        }
    }

    /// Whether [`backward`](Self::backward) gives the same with the output in place of `x`, as it
    /// does for plain ReLU. Then `x` need not be kept.
    pub fn output_suffices(self) -> bool {
        self.function == Function::Relu && !self.gated
    }

    fn output_shape(self, x: &Tensor, dropout: Option<&Dropout>) -> Result<[usize; 2]> {
        let (rows, width) = check::matrix("an activation's input", x)?;
        Dropout::check(dropout, rows)?;
        if self.gated && width % 2 == 1 {
            bail!("a gated activation needs an even width, not {width}");
        }
        Ok([rows, if self.gated { width / 2 } else { width }])
    }
}
