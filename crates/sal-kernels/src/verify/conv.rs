//! Cases for convolution and pooling.

use candle_core::Result;

use super::Checker;
use crate::conv::{Activation, Conv, Geometry, max_pool};

type Pair = (usize, usize);

/// Image, window, stride and padding: one pixel, a window larger than the image, unequal axes, and rows
/// long enough for runs of pixels and for several tasks.
const WINDOWS: [(Pair, Pair, Pair, Pair); 10] = [
    ((1, 1), (1, 1), (1, 1), (0, 0)),
    ((2, 3), (5, 5), (1, 1), (2, 2)),
    ((5, 21), (1, 1), (1, 1), (0, 0)),
    ((5, 19), (1, 1), (2, 2), (0, 0)),
    ((5, 21), (3, 3), (1, 1), (1, 1)),
    ((1, 51), (3, 3), (1, 1), (1, 0)),
    ((2, 15), (5, 5), (1, 1), (2, 2)),
    ((6, 12), (3, 5), (2, 1), (1, 2)),
    ((7, 24), (7, 7), (2, 2), (3, 3)),
    ((3, 20), (2, 2), (1, 2), (0, 0)),
];

/// Inputs, outputs and groups: either side of a vector, a panel and a block of weights.
const CHANNELS: [(usize, usize, usize); 9] = [
    (1, 1, 1),
    (3, 8, 1),
    (50, 24, 1),
    (330, 5, 1),
    (4, 277, 1),
    (3, 3, 3),
    (40, 40, 40),
    (72, 72, 72),
    (4, 6, 2),
];

pub(super) fn cases(checker: &mut Checker) -> Result<()> {
    use Activation::{HardSwish, Relu, Sigmoid, Silu};
    let mut activations = [Activation::None, Relu, HardSwish, Sigmoid, Silu].into_iter().cycle();
    for (image, size, stride, padding) in WINDOWS {
        for ((inputs, outputs, groups), activation) in CHANNELS.into_iter().zip(&mut activations) {
            let geometry = Geometry { stride, padding, groups };
            let name =
                format!("{inputs} to {outputs} on {image:?} by {size:?}, {geometry:?}, {activation:?}");
            checker.case(&name, |backend, draw| {
                let x = draw.normal(&[2, image.0, image.1, inputs], 1.0)?;
                let deviation = 2.0 / ((inputs / groups * size.0 * size.1) as f32).sqrt();
                let weight = draw.normal(&[outputs, inputs / groups, size.0, size.1], deviation)?;
                let bias = draw.normal(&[outputs], 1.0)?;
                let conv = Conv::new(backend, &weight, Some(&bias), geometry, activation)?;
                let residual = draw.normal(&conv.output_shape(&x)?, 1.0)?;
                let pooled =
                    max_pool(backend, &(&residual - 3.0)?, (2, 3), Geometry { padding: (1, 1), ..geometry })?;
                Ok(vec![
                    ("y", conv.forward(&x, None)?),
                    ("y with a residual", conv.forward(&x, Some(&residual))?),
                    ("pooled", pooled),
                ])
            })?;
        }
    }
    Ok(())
}
