//! What an example is about, and its drawing: OCR boxes on a thumbnail or a blank canvas.

use std::sync::Arc;

use image::RgbImage;
use sal_data::{Id, Word};
use serde::Serialize;

use crate::Result;
use crate::embed::Thumbnail;
use crate::marks::{Mark, marks};
use crate::view::{NAME_CHARS, clip, counted, place};

/// The most boxes drawn, and the most words with no box listed. Marked words are kept first.
const MAX_BOXES: usize = 300;
const MAX_LISTED: usize = 40;

/// The size of the canvas that stands in for a missing image.
const CANVAS: [f64; 2] = [400.0, 300.0];
/// The size of a label on that canvas, the least size that is easy to read, and a letter's width in sizes.
const LABEL: f64 = 13.0;
const LEGIBLE: f64 = 9.0;
const LETTER: f64 = 0.56;
/// With no more boxes than this there is room to write a word beside a box that is too small for it.
const SPARSE: usize = 20;

/// What the page shows of one question or figure, beside its prediction. Any part may be missing.
#[derive(Clone, Debug, Default)]
pub struct Scene {
    /// The question. A figure has none.
    pub question: String,
    /// The image's OCR words. They are shown for questions only.
    pub words: Arc<[Word]>,
    /// The image, upright and at any size.
    pub image: Option<RgbImage>,
}

/// Looks up a scene by the id of its question or figure.
pub(crate) type Scenes<'a> = &'a (dyn Fn(&Id) -> Result<Scene> + Sync);

/// Lengths are pixels of the thumbnail or the canvas.
#[derive(Serialize)]
pub(crate) struct Drawing {
    size: [f64; 2],
    thumbnail: Option<Thumbnail>,
    boxes: Vec<Frame>,
    /// The words that have no box.
    listed: Vec<(String, Mark)>,
    /// How many words are neither drawn nor listed.
    left_out: Option<String>,
}

#[derive(Serialize)]
struct Frame {
    text: String,
    mark: Mark,
    /// Left, top, width and height.
    place: [f64; 4],
    /// Only on a canvas, where no image shows the word.
    label: Option<Label>,
}

#[derive(Serialize)]
struct Label {
    centre: [f64; 2],
    size: f64,
}

impl Drawing {
    pub fn new(scene: Scene, prediction: &str, answer: &str) -> Result<Self> {
        let thumbnail = Thumbnail::new(scene.image)?;
        let size = thumbnail.as_ref().map_or(CANVAS, |image| [image.width.into(), image.height.into()]);
        let (mut boxed, mut listed) = (Vec::new(), Vec::new());
        for (word, mark) in scene.words.iter().zip(marks(&scene.words, prediction, answer)) {
            let text = clip(&word.text, NAME_CHARS);
            match word.bbox.filter(|corners| corners.iter().all(|at| at.is_finite())) {
                Some(corners) => boxed.push(((text, corners), mark)),
                None => listed.push((text, mark)),
            }
        }
        let left_out = keep_marked(&mut boxed, MAX_BOXES) + keep_marked(&mut listed, MAX_LISTED);
        boxed.sort_by_key(|(_, mark)| *mark);

        let sparse = boxed.len() <= SPARSE;
        let frame = |((text, corners), mark): ((String, [f32; 4]), Mark)| {
            let [x1, y1, x2, y2] = corners.map(|at| f64::from(at).clamp(0.0, 1.0));
            // SVG draws nothing for a box with no width or height.
            let [width, height] = [(x2 - x1) * size[0], (y2 - y1) * size[1]].map(|side| side.max(1.0));
            let at = [x1 * size[0], y1 * size[1], width, height];
            let label = thumbnail.is_none().then(|| Label::new(&text, at, sparse));
            Frame { text, mark, place: at.map(place), label }
        };
        let boxes = boxed.into_iter().map(frame).collect();
        let left_out = (left_out > 0).then(|| counted(left_out, "more OCR word"));
        Ok(Self { size, thumbnail, boxes, listed, left_out })
    }
}

impl Label {
    /// Inside the box, or else above it, and in any case on the canvas.
    fn new(text: &str, [left, top, width, height]: [f64; 4], sparse: bool) -> Self {
        let span = LETTER * text.chars().count().max(1) as f64;
        let (inside, middle) = ((width / span).min(0.85 * height).min(2.0 * LABEL), left + width / 2.0);
        if inside >= LEGIBLE || !sparse {
            return Self { centre: [middle, top + height / 2.0].map(place), size: place(inside) };
        }
        let size = LABEL.min(CANVAS[0] / span);
        let half = size * span / 2.0;
        let y = if top > 1.4 * size { top - 0.7 * size } else { top + height + 0.7 * size };
        Self { centre: [middle.max(half).min(CANVAS[0] - half), y].map(place), size: place(size) }
    }
}

/// Cuts `words` to `limit` without changing their order, unmarked ones first, and counts those cut.
fn keep_marked<T>(words: &mut Vec<(T, Mark)>, limit: usize) -> usize {
    let marked = words.iter().filter(|(_, mark)| *mark != Mark::Other).count();
    let (before, mut room) = (words.len(), limit.saturating_sub(marked));
    words.retain(|(_, mark)| *mark != Mark::Other || room.checked_sub(1).map(|left| room = left).is_some());
    words.truncate(limit);
    before - words.len()
}
