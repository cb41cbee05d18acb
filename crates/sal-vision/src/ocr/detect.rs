//! Text detection by differentiable binarisation (Liao et al. 2020): a map of shrunken lines, grown back.

use super::OcrSettings;
use super::blobs::Map;
use super::geometry::{Quad, distance, smallest_rectangle, unclip, upright};

/// The detector's sides are multiples of its largest stride.
pub(super) const STRIDE: usize = 32;
/// The least side of a blob's rectangle, and of the grown one, in the map's pixels.
const LEAST_BLOB: f32 = 3.0;
const LEAST_GROWN: f32 = 5.0;
/// The least side of a line, in the image's pixels.
pub(super) const LEAST_LINE: u32 = 4;
/// Lines whose tops are closer than this many pixels are on one row.
const SAME_ROW: f32 = 10.0;

/// The `[width, height]` at which the detector sees an image.
pub(super) fn input_size(image: [u32; 2], settings: &OcrSettings) -> [usize; 2] {
    let [width, height] = image.map(f64::from);
    let enlarged = (f64::from(settings.min_side) / width.min(height)).max(1.0);
    let scale = enlarged.min((f64::from(settings.max_pixels) / (width * height)).sqrt());
    let strides = |side: f64| ((side * scale).trunc() / STRIDE as f64).round_ties_even() as usize;
    [width, height].map(|side| strides(side).max(1) * STRIDE)
}

/// The lines in `map`, in whole pixels of an image of `[width, height]`, in reading order.
pub(super) fn boxes(map: &Map, image: [u32; 2], settings: &OcrSettings) -> Vec<Quad> {
    let to_image = |point: [f32; 2]| {
        [0, 1].map(|at| {
            let fraction = point[at] / [map.width, map.height][at] as f32;
            (f64::from(fraction) * f64::from(image[at])).round_ties_even().clamp(0.0, image[at].into()) as f32
        })
    };
    let line = |blob| {
        let (core, _) = smallest_rectangle(blob).filter(|(_, side)| *side >= LEAST_BLOB)?;
        if map.mean(core) < settings.box_threshold {
            return None;
        }
        let (grown, _) =
            smallest_rectangle(unclip(core, settings.unclip)).filter(|(_, side)| *side >= LEAST_GROWN)?;
        let quad =
            upright(grown.map(to_image)).map(|point| [0, 1].map(|at| point[at].min((image[at] - 1) as f32)));
        (distance(quad[0], quad[1]).min(distance(quad[0], quad[3])) >= LEAST_LINE.into()).then_some(quad)
    };
    let mut boxes: Vec<Quad> =
        map.blobs(settings.pixel_threshold as f32).into_iter().filter_map(line).collect();
    boxes.sort_by(|[a, ..], [b, ..]| a[1].total_cmp(&b[1]).then(a[0].total_cmp(&b[0])));
    for index in 1..boxes.len() {
        let [x, y] = boxes[index][0];
        let follows = |other: &&Quad| y - other[0][1] < SAME_ROW && x < other[0][0];
        let passed = boxes[..index].iter().rev().take_while(follows).count();
        boxes[index - passed..=index].rotate_right(1);
    }
    boxes
}
