//! Antialiased bilinear resizing that gives the same bytes as Pillow's.
//!
//! A network magnifies a difference of one grey level well past rounding error. So this follows Pillow in
//! its fixed-point weights, in rounding to 8 bits between the two passes, and in their order.

use std::borrow::Cow;

use image::RgbImage;
use rayon::prelude::*;

/// The bits after the point in a weight.
const PRECISION: u32 = 22;
const HALF: u32 = 1 << (PRECISION - 1);

/// The pixels along one axis that make one new pixel.
struct Taps {
    first: usize,
    weights: Vec<u32>,
}

fn taps(from: usize, to: usize) -> Vec<Taps> {
    let scale = from as f64 / to as f64;
    let reach = scale.max(1.0);
    let around = |centre: f64| {
        let (first, end) = ((centre - reach + 0.5) as usize, from.min((centre + reach + 0.5) as usize));
        let triangle = (first..end).map(|at| (1.0 - ((at as f64 - centre + 0.5) / reach).abs()).max(0.0));
        let sum: f64 = triangle.clone().sum();
        let weights = triangle.map(|weight| (weight / sum * f64::from(1 << PRECISION) + 0.5) as u32);
        Taps { first, weights: weights.collect() }
    };
    (0..to).map(|at| around((at as f64 + 0.5) * scale)).collect()
}

/// The weights sum to about 2^22, so nothing wraps.
#[inline(always)]
fn add(sum: &mut u32, value: u8, weight: u32) {
    *sum = sum.wrapping_add(u32::from(value).wrapping_mul(weight));
}

#[inline(always)]
fn byte(sum: u32) -> u8 {
    (sum >> PRECISION).min(255) as u8
}

/// Changes the width of RGB rows.
fn across(pixels: Cow<'_, [u8]>, from: usize, to: usize) -> Cow<'_, [u8]> {
    if from == to {
        return pixels;
    }
    let (taps, mut out) = (taps(from, to), vec![0; pixels.len() / from * to]);
    out.par_chunks_mut(3 * to).zip(pixels.par_chunks(3 * from)).for_each(|(out, row)| {
        let (row, _) = row.as_chunks::<3>();
        for (out, Taps { first, weights }) in out.as_chunks_mut::<3>().0.iter_mut().zip(&taps) {
            let mut sums = [HALF; 3];
            for (pixel, &weight) in row[*first..].iter().zip(weights) {
                sums.iter_mut().zip(pixel).for_each(|(sum, &value)| add(sum, value, weight));
            }
            *out = sums.map(byte);
        }
    });
    out.into()
}

/// Changes the number of rows.
fn down(pixels: Cow<'_, [u8]>, from: usize, to: usize) -> Cow<'_, [u8]> {
    if from == to {
        return pixels;
    }
    let length = pixels.len() / from;
    let mut out = vec![0; length * to];
    out.par_chunks_mut(length).zip(taps(from, to)).for_each(|(out, Taps { first, weights })| {
        let mut sums = vec![HALF; length];
        for (row, weight) in pixels[first * length..].chunks(length).zip(weights) {
            sums.iter_mut().zip(row).for_each(|(sum, &value)| add(sum, value, weight));
        }
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = byte(sum));
    });
    out.into()
}

/// The RGB rows of `image` at another size. No side may be zero.
pub(super) fn resize(image: &RgbImage, width: usize, height: usize) -> Cow<'_, [u8]> {
    let (old_width, old_height) = (image.width() as usize, image.height() as usize);
    let pixels = Cow::Borrowed(&image.as_raw()[..3 * old_width * old_height]);
    // This order also keeps what lies between the passes no larger than the input or the output.
    if old_height > height && old_height - height + 2 * width > 2 * old_width {
        across(down(pixels, old_height, height), old_width, width)
    } else {
        down(across(pixels, old_width, width), old_height, height)
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    /// See tests/oracle/image_files.py.
    #[test]
    fn every_byte_equals_pillows() {
        let cases: Vec<([u32; 2], [usize; 2], String)> =
            serde_json::from_str(include_str!("../../tests/features/fixtures/resized.json")).unwrap();
        assert!(cases.len() > 40);
        for ([width, height], to, want) in cases {
            let noise = (0..3 * width * height)
                .map(|at| (at.wrapping_mul(at).wrapping_mul(2_654_435_761) >> 24) as u8);
            let image = RgbImage::from_raw(width, height, noise.collect()).unwrap();
            let digest = Sha256::digest(resize(&image, to[0], to[1]));
            let got: String = digest[..8].iter().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!(got, want, "{width} x {height} to {to:?}");
        }
    }
}
