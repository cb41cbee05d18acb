//! PP-OCRv3 (Li et al. 2022): finds the lines of text in an image, turns each upright, and reads it.

mod blobs;
mod detect;
mod error;
mod geometry;
mod line;
mod networks;
mod pixels;
mod settings;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use image::{RgbImage, imageops};
use rayon::prelude::*;
use sal_data::ModelFiles;

pub use error::OcrError;
use geometry::{Quad, distance};
pub use line::Line;
use line::Symbol;
use networks::Networks;
use pixels::Encoding;
pub use settings::OcrSettings;

use crate::Result;

/// The most that one side of an image may be as a multiple of the other.
const MAX_ELONGATION: u32 = 1024;
/// The height of a line for the classifier and the recogniser, and its width for the classifier.
const LINE_HEIGHT: usize = 48;
const CLASSIFIER_WIDTH: usize = 192;
/// The narrowest input that the recogniser's strides allow.
const LEAST_WIDTH: usize = 16;
/// A line that is longer than this many heights is read in pieces, since attention's cost is quadratic.
const PIECE: f64 = 128.0;
/// The lines that RapidOCR pads to one width.
const BATCH: usize = 6;
/// An image that is no higher than this, or more than this many times as wide as high, may be one line
/// with no margin, which the detector does not find.
const STRIP: (u32, u32) = (30, 8);

/// Reads the text in images, on the CPU.
///
/// ```no_run
/// use sal_vision::{OcrSettings, Reader, open_image};
///
/// let reader = Reader::load(&sal_data::ModelFiles::open("models/pp-ocrv3")?, OcrSettings::default())?;
/// for line in reader.read(&open_image("photo.jpg")?)? {
///     println!("{} at {:?}", line.text, line.corners);
/// }
/// # Ok::<(), sal_vision::VisionError>(())
/// ```
///
/// One image uses every thread of rayon's pool. Many are read faster side by side, from one shared reader.
#[derive(Debug)]
pub struct Reader {
    name: String,
    settings: OcrSettings,
    networks: Networks,
    /// For the detector, and for the other two.
    page: Encoding,
    line: Encoding,
}

/// Where a line lies, and its size once straightened.
struct Strip {
    corners: Quad,
    size: [u32; 2],
    /// Whether it runs down the image.
    vertical: bool,
}

impl Strip {
    fn new(corners: Quad) -> Self {
        let side = |a: usize, b: usize| distance(corners[a], corners[b]) as u32;
        let size = [side(0, 1).max(side(2, 3)), side(0, 3).max(side(1, 2))];
        Self { corners, size, vertical: f64::from(size[1]) >= 1.5 * f64::from(size[0]) }
    }

    /// Its length in heights.
    fn length(&self) -> f64 {
        let [width, height] = self.size.map(f64::from);
        if self.vertical { height / width } else { width / height }
    }
}

impl Reader {
    /// Loads the three ONNX files, and the characters from the recogniser or else from a dictionary file.
    ///
    /// # Errors
    /// A setting is out of range; or a file is missing, damaged, not made for its role, or has an op that is
    /// not supported.
    pub fn load(files: &ModelFiles, settings: OcrSettings) -> Result<Self> {
        settings.check()?;
        let networks = Networks::load(files, &settings)?;
        Ok(Self {
            name: format!("pp-ocr:{}", networks.fingerprint),
            page: Encoding::new([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], settings.bgr),
            line: Encoding::new([0.5; 3], [0.5; 3], settings.bgr),
            settings,
            networks,
        })
    }

    /// Identifies the weights and characters by their content.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The image's lines, from top to bottom and then from left to right.
    ///
    /// # Errors
    /// One side of the image is over 1,024 times the other, or a network fails.
    pub fn read(&self, image: &RgbImage) -> Result<Vec<Line>> {
        let (width, height) = image.dimensions();
        if width.min(height) < detect::LEAST_LINE {
            return Ok(Vec::new());
        }
        if width.max(height) > width.min(height).saturating_mul(MAX_ELONGATION) {
            return Err(OcrError::TooLong { width, height }.into());
        }
        // Inside the pool, an op need not wake it.
        rayon::scope(|_| {
            let found = self.detect_and_read(image)?;
            if height > STRIP.0 && width <= height.saturating_mul(STRIP.1) {
                return Ok(found);
            }
            let [right, bottom] = [width, height].map(|side| side as f32);
            let corners = [[0.0, 0.0], [right, 0.0], [right, bottom], [0.0, bottom]];
            let strip = Strip { corners, size: [width, height], vertical: false };
            let whole =
                Vec::from_iter(self.read_line(image.clone(), &strip, strip.length(), [width, height])?);
            let characters = |lines: &[Line]| {
                lines.iter().flat_map(|line| &line.words).map(|word| word.text.chars().count()).sum::<usize>()
            };
            Ok(if characters(&found) > characters(&whole) { found } else { whole })
        })
    }

    fn detect_and_read(&self, image: &RgbImage) -> Result<Vec<Line>> {
        let size = image.dimensions().into();
        let input = detect::input_size(size, &self.settings);
        let map = self.networks.map(self.page.input(image, input, input[0])?)?;
        let strips: Vec<Strip> =
            detect::boxes(&map, size, &self.settings).into_iter().map(Strip::new).collect();

        // The recogniser sees its padding, so each line gets that of its place in RapidOCR's batches.
        let (mut order, mut padded) = (Vec::from_iter(0..strips.len()), vec![0.0; strips.len()]);
        order.sort_by(|&a, &b| strips[a].length().total_cmp(&strips[b].length()));
        for batch in order.chunks(BATCH) {
            batch.iter().for_each(|&index| padded[index] = strips[batch[batch.len() - 1]].length());
        }
        let lines = strips.par_iter().zip(padded).with_max_len(1).map(|(strip, padded)| {
            let crop = pixels::crop(image, strip.corners, strip.size);
            self.read_line(
                if strip.vertical { imageops::rotate270(&crop) } else { crop },
                strip,
                padded,
                size,
            )
        });
        lines.filter_map(Result::transpose).collect()
    }

    /// Reads a strip's pixels, padded to a length in heights. `None` if they hold no confident text.
    fn read_line(
        &self,
        mut crop: RgbImage,
        strip: &Strip,
        padded: f64,
        image: [u32; 2],
    ) -> Result<Option<Line>> {
        let input = || self.line.input(&crop, fitted(&crop, CLASSIFIER_WIDTH), CLASSIFIER_WIDTH);
        let flipped = self.networks.upside_down(input)? > self.settings.flip_threshold;
        if flipped {
            imageops::rotate180_in_place(&mut crop);
        }
        let (width, pieces) = (crop.width(), (strip.length() / PIECE).ceil() as u32);
        let (mut symbols, share) = (Vec::new(), width.div_ceil(pieces));
        for left in (0..width).step_by(share as usize) {
            let piece = match pieces {
                1 => Cow::Borrowed(&crop),
                _ => Cow::Owned(imageops::crop_imm(&crop, left, 0, share, crop.height()).to_image()),
            };
            let along = |fraction| (f64::from(left) + fraction * f64::from(piece.width())) / f64::from(width);
            symbols.extend(self.recognize(&piece, padded.min(PIECE), along)?);
        }
        let start = usize::from(strip.vertical) + 2 * usize::from(flipped);
        let line = Line::new(&symbols, strip.corners, start, image);
        Ok((f64::from(line.confidence) >= self.settings.min_confidence && !line.words.is_empty())
            .then_some(line))
    }

    /// `along` maps a fraction of the piece to one of its line.
    fn recognize(
        &self,
        piece: &RgbImage,
        padded: f64,
        along: impl Fn(f64) -> f64,
    ) -> Result<Vec<Symbol<'_>>> {
        let padded = ((LINE_HEIGHT as f64 * padded) as usize).max(LEAST_WIDTH);
        let size = fitted(piece, padded);
        let steps = self.networks.steps(self.line.input(piece, size, padded)?)?;
        let stride = (padded as f64 / steps.len() as f64).round();
        Ok(line::decode(&steps, &self.networks.classes, |step| {
            along((step * stride / size[0] as f64).min(1.0))
        }))
    }
}

/// A line's `[width, height]` at the networks' height, squeezed if need be.
fn fitted(line: &RgbImage, most: usize) -> [usize; 2] {
    let length = f64::from(line.width()) / f64::from(line.height());
    [((LINE_HEIGHT as f64 * length).ceil() as usize).min(most), LINE_HEIGHT]
}
