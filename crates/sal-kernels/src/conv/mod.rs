//! Convolution and max pooling, for inference. Images are contiguous f32
//! `[batch, height, width, channels]`. GPUs run the reference.

mod cpu;
mod reference;

use candle_core::{DType, Result, Tensor, bail};

use crate::backend::{Backend, Kind};
use crate::check;

/// What a convolution applies last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x`.
    None,
    /// `max(x, 0)`.
    Relu,
    /// `x * clamp(x / 6 + 1 / 2, 0, 1)`.
    HardSwish,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// `x * sigmoid(x)`.
    Silu,
}

impl Activation {
    /// The function alone, in plain candle ops.
    pub fn apply(self, x: &Tensor) -> Result<Tensor> {
        reference::activate(self, x)
    }
}

/// How a window moves over an image. Pairs are (down, across).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// From one window to the next.
    pub stride: (usize, usize),
    /// Added on both sides, and less than the window's size.
    pub padding: (usize, usize),
    /// The groups that channels are split into. The CPU has kernels for one group, and for one channel a
    /// group. Pooling ignores it.
    pub groups: usize,
}

impl Default for Geometry {
    fn default() -> Self {
        Self { stride: (1, 1), padding: (0, 0), groups: 1 }
    }
}

impl Geometry {
    /// How many windows of this size fit down and across an image.
    pub fn output(self, size: (usize, usize), image: (usize, usize)) -> Result<(usize, usize)> {
        let along = |length: usize, size: usize, stride: usize, padding: usize| {
            let room = length.checked_add(padding.checked_mul(2)?)?.checked_sub(size)?;
            room.checked_div(stride).filter(|_| padding < size).map(|steps| steps + 1)
        };
        let down = along(image.0, size.0, self.stride.0, self.padding.0);
        match down.zip(along(image.1, size.1, self.stride.1, self.padding.1)) {
            Some(output) => Ok(output),
            None => bail!("a window of {size:?} with {self:?} does not fit an image of {image:?}"),
        }
    }
}

/// Where the windows lie in one input.
#[derive(Clone, Copy)]
struct Windows {
    batch: usize,
    input: (usize, usize),
    channels: usize,
    size: (usize, usize),
    stride: (usize, usize),
    padding: (usize, usize),
    output: (usize, usize),
}

impl Windows {
    fn new(x: &Tensor, size: (usize, usize), geometry: Geometry) -> Result<Self> {
        let (batch, height, width, channels) = x.dims4()?;
        if x.elem_count() == 0 || x.dtype() != DType::F32 {
            bail!("an image must be f32 and not empty, but is {:?} of shape {:?}", x.dtype(), x.dims());
        }
        let (input, Geometry { stride, padding, .. }) = ((height, width), geometry);
        Ok(Self { batch, input, channels, size, stride, padding, output: geometry.output(size, input)? })
    }

    fn shape(&self, channels: usize) -> [usize; 4] {
        [self.batch, self.output.0, self.output.1, channels]
    }
}

/// `activation(convolution(x) + bias + residual)`, with zeros for padding.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use sal_kernels::Backend;
/// use sal_kernels::conv::{Activation, Conv, Geometry};
///
/// let ones = |shape: [usize; 4]| Tensor::ones(&shape, DType::F32, &Device::Cpu);
/// let geometry = Geometry { stride: (2, 2), padding: (1, 1), groups: 1 };
/// let conv = Conv::new(&Backend::new(&Device::Cpu)?, &ones([1, 3, 3, 3])?, None, geometry, Activation::Relu)?;
/// let y = conv.forward(&ones([1, 4, 4, 3])?, None)?;
/// assert_eq!(y.flatten_all()?.to_vec1::<f32>()?, [12.0, 18.0, 18.0, 27.0]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Conv {
    inputs: usize,
    outputs: usize,
    size: (usize, usize),
    geometry: Geometry,
    activation: Activation,
    weights: Weights,
}

#[derive(Clone, Debug)]
enum Weights {
    Cpu(cpu::Packed, cpu::Kernel),
    /// `[groups, height * width * inputs / groups, outputs / groups]`, and the bias.
    Reference(Tensor, Tensor),
}

impl Conv {
    /// Lays the weights out for the backend, once.
    ///
    /// # Shapes
    /// - weight: `[outputs, inputs / groups, height, width]`, as PyTorch and ONNX store it
    /// - bias: `[outputs]`
    pub fn new(
        backend: &Backend,
        weight: &Tensor,
        bias: Option<&Tensor>,
        geometry: Geometry,
        activation: Activation,
    ) -> Result<Self> {
        let ((outputs, each, height, width), groups) = (weight.dims4()?, geometry.groups);
        if weight.elem_count() == 0 || !outputs.is_multiple_of(groups) {
            bail!("a weight of shape {:?} cannot be split into {groups} groups", weight.dims());
        }
        let here = |x: &Tensor| x.detach().to_dtype(DType::F32)?.to_device(backend.device());
        let bias = bias.map_or_else(|| Tensor::zeros(outputs, DType::F32, backend.device()), here)?;
        check::shape("a convolution's bias", &bias, &[outputs])?;
        let weight = here(weight)?.contiguous()?;
        let weights = match backend.kind {
            Kind::Cpu(isa) if groups == 1 => match cpu::transform(&weight, geometry.stride)? {
                Some(terms) => Weights::Cpu(cpu::Packed::new(isa, &terms, &bias)?, cpu::winograd),
                None => Weights::Cpu(cpu::Packed::new(isa, &weight, &bias)?, cpu::dense),
            },
            Kind::Cpu(isa) if each == 1 && groups == outputs => {
                Weights::Cpu(cpu::Packed::new(isa, &weight, &bias)?, cpu::depthwise)
            }
            _ => Weights::Reference(reference::arrange(&weight, groups)?, bias),
        };
        Ok(Self { inputs: each * groups, outputs, size: (height, width), geometry, activation, weights })
    }

    /// The shape that [`forward`](Self::forward) gives for `x`.
    pub fn output_shape(&self, x: &Tensor) -> Result<[usize; 4]> {
        Ok(self.windows(x)?.shape(self.outputs))
    }

    /// # Shapes
    /// - x: `[batch, height, width, inputs]`
    /// - residual, returns: `[batch, windows down, windows across, outputs]`
    pub fn forward(&self, x: &Tensor, residual: Option<&Tensor>) -> Result<Tensor> {
        let windows = self.windows(x)?;
        if let Some(residual) = residual {
            check::shape("a convolution's residual", residual, &windows.shape(self.outputs))?;
        }
        match &self.weights {
            Weights::Cpu(packed, kernel) => packed.run(*kernel, windows, x, residual, self.activation),
            Weights::Reference(weight, bias) => {
                let y = reference::convolve(windows, &x.detach(), weight)?.broadcast_add(bias)?;
                self.activation.apply(&if let Some(residual) = residual {
                    (y + residual.detach())?
                } else {
                    y
                })
            }
        }
    }

    fn windows(&self, x: &Tensor) -> Result<Windows> {
        let windows = Windows::new(x, self.size, self.geometry)?;
        if windows.channels != self.inputs {
            bail!("a convolution of {} channels was given {}", self.inputs, windows.channels);
        }
        Ok(windows)
    }
}

/// The largest value in each window of `size`, for each channel. Padding never wins.
pub fn max_pool(backend: &Backend, x: &Tensor, size: (usize, usize), geometry: Geometry) -> Result<Tensor> {
    let windows = Windows::new(x, size, geometry)?;
    match backend.kind {
        Kind::Cpu(isa) => cpu::max_pool(isa, windows, x),
        _ => reference::max_pool(windows, &x.detach()),
    }
}
