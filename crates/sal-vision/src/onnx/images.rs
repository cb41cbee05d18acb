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

/// An image of this channels-last shape, whose values `fill` appends. It is lent those of `x`, in order.
fn build(x: &Tensor, shape: [usize; 4], fill: impl FnOnce(&[f32], &mut Vec<f32>)) -> Result<Tensor> {
    let (storage, layout) = x.storage_and_layout();
    let (Storage::Cpu(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets()) else {
        refuse!("an image is not contiguous on the CPU");
    };
    let mut out = Vec::with_capacity(shape.iter().product());
    fill(&storage.as_slice()?[start..end], &mut out);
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

/// `x` times `gate`, which is `[batch, channels, 1, 1]`.
pub(super) fn scale(x: &Tensor, gate: &Tensor) -> Result<Tensor> {
    let ((batch, channels, height, width), gate) = (x.dims4()?, gate.flatten_all()?.to_vec1::<f32>()?);
    build(&channels_last(x)?, [batch, height, width, channels], |x, out| {
        for (image, gate) in x.chunks_exact(height * width * channels).zip(gate.chunks_exact(channels)) {
            let gates = gate.repeat(width);
            for row in image.chunks_exact(gates.len()) {
                out.extend(row.iter().zip(&gates).map(|(value, gate)| value * gate));
            }
        }
    })
}

/// Repeats each pixel.
pub(super) fn enlarge(x: &Tensor, down: usize, across: usize) -> Result<Tensor> {
    let (batch, channels, height, width) = x.dims4()?;
    build(&channels_last(x)?, [batch, height * down, width * across, channels], |x, out| {
        for row in x.chunks_exact(width * channels) {
            let start = out.len();
            for pixel in row.chunks_exact(channels) {
                (0..across).for_each(|_| out.extend_from_slice(pixel));
            }
            let first = start..out.len();
            (1..down).for_each(|_| out.extend_from_within(first.clone()));
        }
    })
}

/// Turns each pixel of `[batch, height, width, down * across * channels]` into a block of pixels.
pub(super) fn spread(x: &Tensor, down: usize, across: usize) -> Result<Tensor> {
    let (batch, height, width, block) = x.dims4()?;
    let span = block / down;
    build(x, [batch, height * down, width * across, span / across], |x, out| {
        for row in x.chunks_exact(width * block) {
            for line in 0..down {
                row.chunks_exact(block)
                    .for_each(|pixel| out.extend_from_slice(&pixel[line * span..][..span]));
            }
        }
    })
}

/// Joins images' channels.
pub(super) fn stack(parts: &[&Tensor]) -> Result<Tensor> {
    let parts = parts.iter().map(|part| channels_last(part)).collect::<Result<Vec<_>>>()?;
    channels_first(Tensor::cat(&parts, 3)?)
}
