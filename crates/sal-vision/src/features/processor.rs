//! An image to a network's input, as `preprocessor_config.json` says.

use candle_core::{Device, Result, Tensor, bail};
use image::RgbImage;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::resize::resize;

/// The longest side that a checkpoint may ask for.
const MAX_INPUT_SIDE: usize = 4096;
/// Pillow's number for bilinear resampling.
const BILINEAR: u32 = 2;

/// The fields of transformers' image processors. Each kind of model has its own defaults.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ProcessorConfig {
    do_resize: Option<bool>,
    do_center_crop: Option<bool>,
    do_rescale: Option<bool>,
    do_normalize: Option<bool>,
    resample: Option<u32>,
    rescale_factor: Option<f64>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
    size: Option<SizeField>,
    max_size: Option<usize>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum SizeField {
    /// Older files have one number, whose meaning depends on the model.
    Number(usize),
    Named(Size),
}

/// The size that images are brought to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Size {
    /// As large as fits both limits, in the image's own proportions.
    Edges {
        shortest_edge: usize,
        longest_edge: usize,
    },
    Exact {
        width: usize,
        height: usize,
    },
}

impl Size {
    /// The new width and height, rounded as transformers does. Where it would make a side zero, that is 1.
    fn of(self, width: usize, height: usize) -> (usize, usize) {
        let (shortest, longest) = match self {
            Self::Exact { width, height } => return (width, height),
            Self::Edges { shortest_edge, longest_edge } => (shortest_edge as f64, longest_edge as f64),
        };
        let (short, long) = (width.min(height) as f64, width.max(height) as f64);
        let exact = if long / short * shortest > longest { longest * short / long } else { shortest };
        let new_short = exact.round_ties_even();
        let new_long = if new_short == short { long } else { exact * long / short };
        let (short, long) = ((new_short as usize).max(1), (new_long as usize).max(1));
        if width < height { (short, long) } else { (long, short) }
    }
}

/// Resizes, and then gives each channel `(value * rescale - mean) / deviation`.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Processor {
    pub size: Size,
    rescale: f64,
    mean: [f32; 3],
    deviation: [f32; 3],
}

impl Processor {
    pub const DETR: Self = Self {
        size: Size::Edges { shortest_edge: 800, longest_edge: 1333 },
        rescale: 1.0 / 255.0,
        mean: [0.485, 0.456, 0.406],
        deviation: [0.229, 0.224, 0.225],
    };
    pub const VIT: Self = Self {
        size: Size::Exact { width: 224, height: 224 },
        rescale: 1.0 / 255.0,
        mean: [0.5; 3],
        deviation: [0.5; 3],
    };

    /// These defaults, changed as a checkpoint's file says.
    pub fn with(self, config: ProcessorConfig) -> std::result::Result<Self, String> {
        if config.do_resize == Some(false)
            || config.do_center_crop == Some(true)
            || config.resample.is_some_and(|filter| filter != BILINEAR)
        {
            return Err("must ask for bilinear resizing (`resample` 2), with no crop".into());
        }
        let size = match (config.size, self.size) {
            (None, size) | (Some(SizeField::Named(size)), _) => size,
            (Some(SizeField::Number(side)), Size::Exact { .. }) => Size::Exact { width: side, height: side },
            (Some(SizeField::Number(shortest_edge)), Size::Edges { longest_edge, .. }) => {
                Size::Edges { shortest_edge, longest_edge: config.max_size.unwrap_or(longest_edge) }
            }
        };
        let (Size::Edges { shortest_edge: first, longest_edge: second }
        | Size::Exact { width: first, height: second }) = size;
        sal_seq2seq::check_ranges([first, second].map(|side| ("size", side, 1..=MAX_INPUT_SIDE)))?;
        let rescale = match config.do_rescale {
            Some(false) => 1.0,
            _ => config.rescale_factor.unwrap_or(self.rescale),
        };
        let (mean, deviation) = match config.do_normalize {
            Some(false) => ([0.0; 3], [1.0; 3]),
            _ => (config.image_mean.unwrap_or(self.mean), config.image_std.unwrap_or(self.deviation)),
        };
        if deviation.contains(&0.0) {
            return Err("has a zero in image_std".into());
        }
        Ok(Self { size, rescale, mean, deviation })
    }

    /// # Shapes
    /// - returns: `[1, height, width, 3]`
    pub fn pixels(&self, image: &RgbImage, device: &Device) -> Result<Tensor> {
        if image.width() == 0 || image.height() == 0 {
            bail!("the image has no pixels");
        }
        let (width, height) = self.size.of(image.width() as usize, image.height() as usize);
        let levels: [[f32; 256]; 3] = std::array::from_fn(|channel| {
            let (mean, deviation) = (self.mean[channel], self.deviation[channel]);
            std::array::from_fn(|level| ((level as f64 * self.rescale) as f32 - mean) / deviation)
        });
        let bytes = resize(image, width, height);
        let pixels = bytes.as_chunks::<3>().0.par_iter();
        let values: Vec<[f32; 3]> = pixels
            .map(|pixel| std::array::from_fn(|channel| levels[channel][usize::from(pixel[channel])]))
            .collect();
        Tensor::from_vec(values.into_flattened(), (1, height, width, 3), device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// See tests/oracle/detr_vit.py.
    #[test]
    fn sizes_equal_those_of_transformers() {
        let cases: Vec<[(usize, usize); 2]> =
            serde_json::from_str(include_str!("../../tests/features/fixtures/sizes.json")).unwrap();
        assert!(cases.len() > 100);
        for [(width, height), want] in cases {
            assert_eq!(Processor::DETR.size.of(width, height), want, "{width} x {height}");
        }
    }

    #[test]
    fn a_sliver_keeps_one_pixel() {
        assert_eq!(Processor::DETR.size.of(1, 65_535), (1, 1333));
        assert_eq!(Processor::DETR.size.of(4000, 1), (1333, 1));
    }
}
