//! Convolution and pooling in plain candle ops. candle's own take one stride and one padding for both axes.

use candle_core::{Result, Tensor};

use super::{Activation, Windows};

pub(super) fn activate(activation: Activation, x: &Tensor) -> Result<Tensor> {
    let sigmoid = || (x.neg()?.exp()? + 1.0)?.recip();
    match activation {
        Activation::None => Ok(x.clone()),
        Activation::Relu => x.relu(),
        Activation::HardSwish => x * x.affine(1.0 / 6.0, 0.5)?.clamp(0f32, 1f32)?,
        Activation::Sigmoid => sigmoid(),
        Activation::Silu => x * sigmoid()?,
    }
}

/// One matrix for each group, whose rows follow the order of a window's values.
pub(super) fn arrange(weight: &Tensor, groups: usize) -> Result<Tensor> {
    let outputs = weight.dim(0)?;
    weight.permute((0, 2, 3, 1))?.reshape((groups, outputs / groups, ()))?.t()?.contiguous()
}

pub(super) fn convolve(windows: Windows, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let (groups, depth, each) = weight.dims3()?;
    let (down, across) = windows.padding;
    let x = x.pad_with_zeros(1, down, down)?.pad_with_zeros(2, across, across)?;
    let taps = windows.size.0 * windows.size.1;
    let patches = patches(windows, &x)?.reshape(((), taps, groups, depth / taps))?.permute((2, 0, 1, 3))?;
    let y = patches.reshape((groups, (), depth))?.matmul(weight)?;
    y.transpose(0, 1)?.reshape(&windows.shape(groups * each))
}

pub(super) fn max_pool(windows: Windows, x: &Tensor) -> Result<Tensor> {
    // A window that reaches into the padding also holds the edge, so repeating the edge changes nothing.
    let (down, across) = windows.padding;
    let x = x.pad_with_same(1, down, down)?.pad_with_same(2, across, across)?;
    patches(windows, &x)?.max(1)?.reshape(&windows.shape(windows.channels))
}

/// The windows of a padded image, as `[windows, taps, channels]`.
fn patches(windows: Windows, x: &Tensor) -> Result<Tensor> {
    let Windows { batch, channels, size, stride, output, .. } = windows;
    let pick = |x: &Tensor, axis, count: usize, size, stride: usize| {
        let places = (0..count).flat_map(|window| (0..size).map(move |tap| (window * stride + tap) as u32));
        x.contiguous()?.index_select(&Tensor::from_iter(places, x.device())?, axis)
    };
    let x = pick(&pick(x, 1, output.0, size.0, stride.0)?, 2, output.1, size.1, stride.1)?;
    let x = x.reshape((batch * output.0, size.0, output.1, size.1 * channels))?;
    x.transpose(1, 2)?.reshape(((), size.0 * size.1, channels))
}
