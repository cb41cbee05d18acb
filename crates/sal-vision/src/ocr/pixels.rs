//! Images to the networks' inputs. Resizing and cropping give OpenCV's pixels, since a level more or less
//! can change a doubtful character.

use candle_core::{Device, Tensor};
use image::RgbImage;

use super::geometry::{Perspective, Quad};

/// What a network expects of its input: for each of its channels, the source channel and each level's value.
#[derive(Debug)]
pub(super) struct Encoding {
    order: [usize; 3],
    values: [[f32; 256]; 3],
}

/// The two source pixels that make one along an axis, and their weights in units of 1/2048.
fn neighbours(index: usize, from: usize, to: usize) -> ([usize; 2], [i16; 2]) {
    let place = ((index as f64 + 0.5) * (to as f64 / from as f64).recip() - 0.5) as f32;
    let (before, fraction) = (place.floor(), place - place.floor());
    (
        [before, before + 1.0].map(|pixel| (pixel as usize).min(from - 1)),
        [1.0 - fraction, fraction].map(|weight| (weight * 2048.0).round_ties_even() as i16),
    )
}

impl Encoding {
    /// `(level / 255 - mean) / deviation`.
    pub fn new(mean: [f32; 3], deviation: [f32; 3], bgr: bool) -> Self {
        let channel =
            |at: usize| std::array::from_fn(|level| (level as f32 / 255.0 - mean[at]) / deviation[at]);
        Self { order: if bgr { [2, 1, 0] } else { [0, 1, 2] }, values: std::array::from_fn(channel) }
    }

    /// Resizes bilinearly to `[width, height]`, and pads with zeros on the right.
    ///
    /// # Shapes
    /// - returns: `[1, height, padded, 3]`
    pub fn input(
        &self,
        image: &RgbImage,
        [width, height]: [usize; 2],
        padded: usize,
    ) -> candle_core::Result<Tensor> {
        let (from_width, from_height) = (image.width() as usize, image.height() as usize);
        let columns: Vec<_> = (0..width).map(|x| neighbours(x, from_width, width)).collect();
        let stretch = |y: usize, to: &mut [[i16; 3]]| {
            let (row, _) = image.as_raw()[3 * y * from_width..][..3 * from_width].as_chunks::<3>();
            for (to, &([left, right], [a, b])) in to.iter_mut().zip(&columns) {
                let (left, right, a, b) = (row[left], row[right], i32::from(a), i32::from(b));
                let mixed = |at: usize| ((i32::from(left[at]) * a + i32::from(right[at]) * b) >> 4) as i16;
                *to = [mixed(self.order[0]), mixed(self.order[1]), mixed(self.order[2])];
            }
        };
        // The two source rows in use, each under its parity, are stretched only once.
        let mut rows = [(); 2].map(|()| (usize::MAX, vec![[0; 3]; width]));
        let (mut levels, mut out) = (vec![0u8; 3 * width], Vec::with_capacity(height * padded));
        for y in 0..height {
            let (sources, [a, b]) = neighbours(y, from_height, height);
            for source in sources {
                let (held, row) = &mut rows[source % 2];
                if std::mem::replace(held, source) != source {
                    stretch(source, row);
                }
            }
            let [upper, lower] = sources.map(|source| rows[source % 2].1.as_flattened());
            let share = |value: i16, weight: i16| (i32::from(value).wrapping_mul(weight.into()) >> 16) as i16;
            for ((level, &upper), &lower) in levels.iter_mut().zip(upper).zip(lower) {
                *level = (share(upper, a).wrapping_add(share(lower, b)).wrapping_add(2) >> 2) as u8;
            }
            let encode = |pixel: &[u8; 3]| [0, 1, 2].map(|at| self.values[at][usize::from(pixel[at])]);
            out.extend(levels.as_chunks().0.iter().map(encode));
            out.resize((y + 1) * padded, [0.0; 3]);
        }
        Tensor::from_vec(out.into_flattened(), (1, height, padded, 3), &Device::Cpu)
    }
}

/// The four source pixels around `place`, with the edge repeated, and their bicubic weights.
fn cubic(place: f64, length: u32) -> ([usize; 4], [f32; 4]) {
    const SLOPE: f32 = -0.75;
    let place = place.clamp(-2.0, f64::from(length) + 1.0);
    // Adding 2 first makes the cast round down.
    let before = (place + 2.0) as i64 - 2;
    let t = (place - before as f64) as f32;
    let near = |t: f32| ((SLOPE + 2.0) * t - (SLOPE + 3.0)) * t * t + 1.0;
    let far = |t: f32| SLOPE * t * (1.0 - t) * (1.0 - t);
    let pixels = [-1, 0, 1, 2].map(|step| (before + step).clamp(0, i64::from(length) - 1) as usize);
    (pixels, [far(t), near(t), near(1.0 - t), far(1.0 - t)])
}

/// Straightens the part of the image inside `quad`.
pub(super) fn crop(image: &RgbImage, quad: Quad, [width, height]: [u32; 2]) -> RgbImage {
    let (perspective, (pixels, _)) = (Perspective::new(quad), image.as_raw().as_chunks::<3>());
    RgbImage::from_fn(width, height, |x, y| {
        let [x, y] = perspective.at(f64::from(x) / f64::from(width), f64::from(y) / f64::from(height));
        let ((columns, across), (rows, down)) = (cubic(x, image.width()), cubic(y, image.height()));
        let mut sums = [0.0; 3];
        for (row, down) in rows.into_iter().zip(down) {
            let row = &pixels[row * image.width() as usize..];
            let taps = columns.map(|column| row[column]);
            for (channel, sum) in sums.iter_mut().enumerate() {
                let [a, b, c, d] = [0, 1, 2, 3].map(|tap| f32::from(taps[tap][channel]) * across[tap]);
                *sum += (a + b + c + d) * down;
            }
        }
        sums.map(|sum| (sum + 0.5) as u8).into()
    })
}
