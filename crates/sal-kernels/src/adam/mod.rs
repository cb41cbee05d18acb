//! Gradient clipping and Adam: one pass for the norm, and one for everything else.

mod cpu;
mod cuda;
mod reference;

use candle_core::{Result, Tensor, bail};

use crate::backend::{Backend, Kind};
use crate::check;

/// One parameter's tensors: f32, of one shape, each with storage of its own.
#[derive(Clone, Debug)]
pub struct State {
    /// The weights.
    pub value: Tensor,
    /// Their gradient, which an update sets back to zero.
    pub gradient: Tensor,
    /// The running mean of the gradient.
    pub first_moment: Tensor,
    /// The running mean of its square.
    pub second_moment: Tensor,
}

impl State {
    /// Starts both moments at zero. `value` and `gradient` are shared with the caller, not copied.
    pub fn new(value: &Tensor, gradient: &Tensor) -> Result<Self> {
        let (first_moment, second_moment) = (value.zeros_like()?, value.zeros_like()?);
        Ok(Self { value: value.detach(), gradient: gradient.detach(), first_moment, second_moment })
    }
}

/// One update's settings, with the meanings of PyTorch's `AdamW` and `clip_grad_norm_`.
#[derive(Clone, Copy, Debug)]
pub struct Adam {
    /// The learning rate.
    pub rate: f64,
    /// The decay of the first and second moments.
    pub betas: (f64, f64),
    /// Added to the root of the second moment.
    pub epsilon: f64,
    /// Decoupled weight decay. Zero gives plain Adam.
    pub weight_decay: f64,
    /// The gradient norm to clip to. Infinity turns clipping off.
    pub max_norm: f64,
    /// This update's number, from 1.
    pub step: u64,
}

/// The Euclidean norm of all these gradients together, as an f32 scalar on their device.
pub fn gradient_norm(backend: &Backend, gradients: &[&Tensor]) -> Result<Tensor> {
    let squares = gradients.iter().map(|gradient| match &backend.kind {
        Kind::Cpu(isa) => cpu::sum_of_squares(*isa, gradient),
        Kind::Cuda(gpu) => cuda::sum_of_squares(gpu, gradient),
        Kind::Reference => reference::sum_of_squares(gradient),
    });
    Tensor::stack(&squares.collect::<Result<Vec<_>>>()?, 0)?.sum_all()?.sqrt()
}

impl Adam {
    /// Clips by `norm`, updates the weights and moments, and zeroes the gradient. If `norm` is not
    /// finite, the weights and moments stay as they are.
    pub fn update(&self, backend: &Backend, state: &State, norm: &Tensor) -> Result<()> {
        if self.step == 0 {
            bail!("Adam's steps are numbered from 1");
        }
        check::shape("the gradient norm", norm, &[])?;
        let tensors = [&state.value, &state.gradient, &state.first_moment, &state.second_moment, norm];
        for (index, tensor) in tensors[..4].iter().enumerate() {
            check::shape("Adam's state", tensor, state.value.dims())?;
            check::destination("Adam's state", tensor, &tensors[index + 1..])?;
        }
        match &backend.kind {
            Kind::Cpu(isa) => cpu::update(*isa, self, state, norm.to_scalar()?),
            Kind::Cuda(gpu) => cuda::update(gpu, self, state, norm),
            Kind::Reference => reference::update(self, state, norm),
        }
    }

    /// What the kernels multiply by: the corrected step size and root scale, epsilon, the weights'
    /// decay, the betas, and one minus each beta.
    fn coefficients(&self) -> [f32; 8] {
        let ((step, root_scale), (beta1, beta2)) = (self.corrected(), self.betas);
        let decay = 1.0 - self.rate * self.weight_decay;
        [step, root_scale, self.epsilon, decay, beta1, beta2, 1.0 - beta1, 1.0 - beta2].map(|x| x as f32)
    }

    /// The step size and the scale of the second moment's root, both corrected for bias.
    fn corrected(&self) -> (f64, f64) {
        let left = |beta: f64| 1.0 - beta.powf(self.step as f64);
        (self.rate / left(self.betas.0), left(self.betas.1).sqrt().recip())
    }
}

/// Added to the norm before dividing by it, as PyTorch does.
const NORM_EPSILON: f64 = 1e-6;
