//! Ops that only move or scale an image's pixels. Unless they say otherwise they take and give
//! `[batch, channels, height, width]`, and work on channels-last memory.

use candle_core::{Device, Storage, Tensor};

use super::Result;

/// A view of `[batch, height, width, channels]` in ONNX's order.
pub(super) fn channels_first(x: Tensor) -> Result<Tensor> {
    Ok(x.permute((0, 3, 1, 2))?)
}

/// Contiguous `[batch, height, width, channels]`, which for most images needs no copy.
pub(super) fn channels_last(x: &Tensor) -> Result<Tensor> {
    Ok(x.permute((0, 2, 3, 1))?.contiguous()?)
}

pub(super) fn is_channels_last(x: &Tensor) -> bool {
    x.rank() == 4 && x.permute((0, 2, 3, 1)).is_ok_and(|x| x.is_contiguous())
}

/// Lends the values of a contiguous tensor.
fn lend<T>(x: &Tensor, body: impl FnOnce(&[f32]) -> T) -> Result<T> {
    let (storage, layout) = x.storage_and_layout();
    let (Storage::Cpu(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets()) else {
        refuse!("an image is not contiguous on the CPU");
    };
    Ok(body(&storage.as_slice()?[start..end]))
}

/// An image of this channels-last shape, whose values `fill` appends. It is lent those of `x`.
fn build(x: &Tensor, shape: [usize; 4], fill: impl FnOnce(&[f32], &mut Vec<f32>)) -> Result<Tensor> {
    let mut out = Vec::with_capacity(shape.iter().product());
    lend(x, |x| fill(x, &mut out))?;
    channels_first(Tensor::from_vec(out, &shape, &Device::Cpu)?)
}

/// Each channel's mean.
pub(super) fn average(x: &Tensor) -> Result<Tensor> {
    let (batch, channels, height, width) = x.dims4()?;
    build(&channels_last(x)?, [batch, 1, 1, channels], |x, out| {
        for image in x.chunks_exact(height * width * channels) {
            // Summing down the columns first gives long loops, and short sums that lose little.
            let mut columns = vec![0.0; width * channels];
            for row in image.chunks_exact(width * channels) {
                columns.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            }
            let (sums, rest) = columns.split_at_mut(channels);
            for column in rest.chunks_exact(channels) {
                sums.iter_mut().zip(column).for_each(|(sum, value)| *sum += value);
            }
            out.extend(sums.iter().map(|sum| sum / (height * width) as f32));
        }
    })
}

/// Turns each pixel of `[batch, height, width, down * across * channels]` into a block of pixels.
pub(super) fn spread(x: &Tensor, down: usize, across: usize) -> Result<Tensor> {
    let (batch, height, width, block) = x.dims4()?;
    let span = block / down;
    if (down, span) == (2, 2) {
        // The detector's last layer. Copies of a length that is known here need no call.
        return build(x, [batch, height * down, width * across, span / across], |x, out| {
            for row in x.as_chunks::<4>().0.chunks_exact(width) {
                out.extend(row.iter().flat_map(|&[a, b, _, _]| [a, b]));
                out.extend(row.iter().flat_map(|&[_, _, c, d]| [c, d]));
            }
        });
    }
    build(x, [batch, height * down, width * across, span / across], |x, out| {
        for row in x.chunks_exact(width * block) {
            for line in 0..down {
                row.chunks_exact(block)
                    .for_each(|pixel| out.extend_from_slice(&pixel[line * span..][..span]));
            }
        }
    })
}

/// How one image enters a [`mix`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    /// How often each pixel is repeated, down and across.
    pub repeats: (usize, usize),
    /// Whether it is multiplied by one more than a gate.
    pub excited: bool,
}

impl Source {
    pub const PLAIN: Self = Self { repeats: (1, 1), excited: false };
}

/// An image, and what is done to it on its way into a [`mix`].
pub(super) struct Part<'a> {
    pub image: &'a Tensor,
    pub repeats: (usize, usize),
    /// A factor for each image and channel, as `[batch, channels, 1, 1]`.
    pub gate: Option<Tensor>,
}

impl<'a> Part<'a> {
    pub fn plain(image: &'a Tensor) -> Self {
        Self { image, repeats: (1, 1), gate: None }
    }

    /// Its shape once repeated, if it is an image and its gate fits.
    pub fn shape(&self) -> Option<[usize; 4]> {
        let (batch, channels, height, width) = self.image.dims4().ok()?;
        let fits = self.gate.as_ref().is_none_or(|gate| gate.dims() == [batch, channels, 1, 1]);
        fits.then_some([batch, channels, height * self.repeats.0, width * self.repeats.1])
    }
}

/// Adds images, or joins their channels, into one of `shape`. Each row is finished while it is in the cache.
pub(super) fn mix(parts: &[Part], [batch, channels, height, width]: [usize; 4], add: bool) -> Result<Tensor> {
    let mut sources = Vec::new();
    for part in parts {
        let gate = part.gate.as_ref().map(|gate| gate.flatten_all()?.to_vec1::<f32>()).transpose()?;
        let each = part.image.dim(1)?;
        sources.push((channels_last(part.image)?, each, gate.unwrap_or_else(|| vec![1.0; batch * each])));
    }
    let mut out = Vec::with_capacity(batch * height * width * channels);
    for row in 0..batch * height {
        out.resize((row + 1) * width * channels, 0.0);
        let (line, mut first) = (&mut out[row * width * channels..], 0);
        for (&Part { repeats: (down, across), .. }, &(ref image, each, ref gate)) in
            parts.iter().zip(&sources)
        {
            let (length, gate) = (width / across * each, &gate[row / height * each..][..each]);
            lend(image, |x| {
                let mut places = line.chunks_exact_mut(channels);
                for pixel in x[row / down * length..][..length].chunks_exact(each) {
                    places
                        .by_ref()
                        .take(across)
                        .for_each(|to| add_product(&mut to[first..][..each], pixel, gate));
                }
            })?;
            first += if add { 0 } else { each };
        }
    }
    channels_first(Tensor::from_vec(out, (batch, height, width, channels), &Device::Cpu)?)
}

#[inline]
fn add_product(sums: &mut [f32], values: &[f32], factors: &[f32]) {
    sums.iter_mut().zip(values).zip(factors).for_each(|((sum, value), factor)| *sum += value * factor);
}
