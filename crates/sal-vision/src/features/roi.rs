//! RoIAlign (He et al. 2017), averaged over its bins.
//!
//! It equals the mean over the last two axes of torchvision's `roi_align(map, boxes, 7, aligned=True)`.
//! That mean is linear in the map, and each cell's weight is a row's share times a column's. So all the
//! boxes take one matrix product, and no bin is stored.

use candle_core::{Result, Tensor};
use sal_kernels::{Backend, matmul};

/// The bins along each side of a box.
const BINS: usize = 7;

/// Each cell's share of the samples from `start` to `end`, along an axis of `cells`. Cell `i` covers `i` to
/// `i + 1`, and the span lies within the axis.
fn shares(start: f32, end: f32, cells: usize) -> Vec<f32> {
    let (start, end) = (start - 0.5, end - 0.5);
    // torchvision takes no samples from an empty span, and gives zeros. We sample its one point.
    let samples = BINS * (((end - start) / BINS as f32).ceil() as usize).max(1);
    let mut shares = vec![0.0; cells];
    for sample in 0..samples {
        let at = start + (sample as f32 + 0.5) * (end - start) / samples as f32;
        let at = at.clamp(0.0, (cells - 1) as f32);
        shares[at.floor() as usize] += (1.0 - at.fract()) / samples as f32;
        shares[at.ceil() as usize] += at.fract() / samples as f32;
    }
    shares
}

/// One feature for each of `boxes`, which are `[x1, y1, x2, y2]` in cells. `None` gives zeros.
///
/// # Shapes
/// - map: `[1, rows, columns, channels]`
/// - returns: `[boxes, channels]`, of which there must be at least one
pub(super) fn average(backend: &Backend, map: &Tensor, boxes: &[Option<[f32; 4]>]) -> Result<Tensor> {
    let (_, rows, columns, channels) = map.dims4()?;
    let mut weights = vec![0.0; boxes.len() * rows * columns];
    for (weights, bbox) in weights.chunks_mut(rows * columns).zip(boxes) {
        let Some([left, top, right, bottom]) = *bbox else { continue };
        let across = shares(left, right, columns);
        for (weights, down) in weights.chunks_mut(columns).zip(shares(top, bottom, rows)) {
            weights.iter_mut().zip(&across).for_each(|(weight, across)| *weight = down * across);
        }
    }
    let weights = Tensor::from_vec(weights, (boxes.len(), rows * columns), backend.device())?;
    matmul::product(backend, &weights, &map.reshape((rows * columns, channels))?)
}
