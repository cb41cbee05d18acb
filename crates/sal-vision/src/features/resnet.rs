//! A ResNet of bottleneck blocks, under torchvision's and timm's names. Its depth and widths are those of
//! the weights.

use candle_core::Tensor;
use sal_kernels::Backend;
use sal_kernels::conv::{Activation, Conv, max_pool};

use super::checkpoint::Checkpoint;
use super::layers::geometry;
use crate::Result;

/// The pixels between neighbouring cells of the last stage.
pub(super) const STRIDE: usize = 32;
const BATCH_NORM_EPSILON: f64 = 1e-5;

pub(super) struct ResNet {
    stem: Conv,
    blocks: Vec<Block>,
    /// Of the last stage.
    pub channels: usize,
}

struct Block {
    narrow: Conv,
    middle: Conv,
    widen: Conv,
    shortcut: Option<Conv>,
}

/// One convolution and its batch norm.
struct Layer {
    names: [String; 2],
    side: usize,
    stride: usize,
    activation: Activation,
}

impl Layer {
    /// The layer `conv{number}` of a block or the stem, followed by ReLU.
    fn numbered(name: &str, number: usize, side: usize, stride: usize) -> Self {
        let names = ["conv", "bn"].map(|kind| format!("{name}.{kind}{number}"));
        Self { names, side, stride, activation: Activation::Relu }
    }

    /// Folds the norm into the convolution. Returns it, and its number of outputs.
    fn load(self, checkpoint: &mut Checkpoint, inputs: usize) -> Result<(Conv, usize)> {
        let Self { names: [conv, norm], side, stride, activation } = self;
        let outputs = checkpoint.count(&format!("{norm}.bias"))?;
        let [gain, bias, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| checkpoint.tensor(&format!("{norm}.{part}"), &[outputs]));
        let scale = (gain? / (variance? + BATCH_NORM_EPSILON)?.sqrt()?)?;
        let bias = (bias? - (mean? * &scale)?)?;
        let weight = checkpoint.tensor(&format!("{conv}.weight"), &[outputs, inputs, side, side])?;
        let weight = weight.broadcast_mul(&scale.reshape((outputs, 1, 1, 1))?)?;
        let conv =
            Conv::new(&checkpoint.backend, &weight, Some(&bias), geometry(stride, side / 2), activation)?;
        Ok((conv, outputs))
    }
}

impl Block {
    /// Returns the block, and its number of outputs.
    fn load(checkpoint: &mut Checkpoint, name: &str, inputs: usize, stride: usize) -> Result<(Self, usize)> {
        let (narrow, channels) = Layer::numbered(name, 1, 1, 1).load(checkpoint, inputs)?;
        let (middle, channels) = Layer::numbered(name, 2, 3, stride).load(checkpoint, channels)?;
        let (widen, outputs) = Layer::numbered(name, 3, 1, 1).load(checkpoint, channels)?;
        let names = [0, 1].map(|part| format!("{name}.downsample.{part}"));
        let shortcut = (stride != 1 || inputs != outputs)
            .then(|| Layer { names, side: 1, stride, activation: Activation::None }.load(checkpoint, inputs))
            .transpose()?;
        Ok((Self { narrow, middle, widen, shortcut: shortcut.map(|(conv, _)| conv) }, outputs))
    }

    fn forward(&self, x: Tensor) -> candle_core::Result<Tensor> {
        let inner = self.middle.forward(&self.narrow.forward(&x, None)?, None)?;
        let residual = match &self.shortcut {
            Some(shortcut) => shortcut.forward(&x, None)?,
            None => x,
        };
        self.widen.forward(&inner, Some(&residual))
    }
}

impl ResNet {
    pub fn load(checkpoint: &mut Checkpoint, name: &str) -> Result<Self> {
        let (stem, mut channels) = Layer::numbered(name, 1, 7, 2).load(checkpoint, 3)?;
        let mut blocks = Vec::new();
        for stage in 1..=4 {
            for index in 0.. {
                let name = format!("{name}.layer{stage}.{index}");
                if index > 0 && !checkpoint.contains(&format!("{name}.conv1.weight")) {
                    break;
                }
                let stride = if stage > 1 && index == 0 { 2 } else { 1 };
                let (block, outputs) = Block::load(checkpoint, &name, channels, stride)?;
                blocks.push(block);
                channels = outputs;
            }
        }
        Ok(Self { stem, blocks, channels })
    }

    /// The last stage's output.
    ///
    /// # Shapes
    /// - pixels: `[1, height, width, 3]`
    /// - returns: `[1, ceil(height / 32), ceil(width / 32), channels]`
    pub fn forward(&self, backend: &Backend, pixels: &Tensor) -> Result<Tensor> {
        let pooled = max_pool(backend, &self.stem.forward(pixels, None)?, (3, 3), geometry(2, 1))?;
        Ok(self.blocks.iter().try_fold(pooled, |x, block| block.forward(x))?)
    }
}
