//! Boxes as files give them, and their one form in a [`Word`].

use std::fmt;
use std::sync::Arc;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::Word;

/// A box may overshoot the image, and a rotated word in a narrow image may be longer than the image is
/// wide. But no word's position and size are all this small in pixels.
const MAX_FRACTION: f64 = 4.0;

/// A value, or what is wrong with it, worded to follow the record's name.
pub(crate) type Checked<T> = std::result::Result<T, String>;

/// An image's width and height in pixels.
pub(crate) type Size = [f64; 2];

/// Two opposite corners, `[x, y, x, y]`, in some unit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Fractions([f64; 4]),
    Pixels([f64; 4]),
    /// Fractions, turned about their centre by some degrees.
    Turned([f64; 4], f64),
}

/// [`Shape::Fractions`] or [`Shape::Pixels`].
pub(crate) type Unit = fn([f64; 4]) -> Shape;

impl Shape {
    /// The upright box around the shape, ordered and clamped, or `None` if that takes the image's size.
    fn upright(self, size: Option<Size>) -> Option<Checked<[f32; 4]>> {
        let (Self::Fractions(given) | Self::Pixels(given) | Self::Turned(given, _)) = self;
        let [xa, ya, xb, yb] = match self {
            Self::Pixels([xa, ya, xb, yb]) => size.map(|[w, h]| [xa / w, ya / h, xb / w, yb / h])?,
            _ => given,
        };
        if ![xa, ya, xb - xa, yb - ya].iter().all(|value| value.abs() <= MAX_FRACTION) {
            return Some(Err(match (self, size) {
                _ if given.iter().any(|value| !value.is_finite()) => format!("is not finite: {given:?}"),
                (Self::Pixels(_), Some([w, h])) => {
                    format!("lies far outside its {w} x {h} pixels: {given:?}")
                }
                _ => format!("seems to be in pixels: {given:?}; divide by the image's width and height"),
            }));
        }
        let corners = match self {
            Self::Turned(_, degrees) if !degrees.is_finite() => {
                return Some(Err("has no finite rotation".into()));
            }
            Self::Turned(_, degrees) if degrees % 180.0 != 0.0 => {
                let aspect = size.map(|[width, height]| width / height)?;
                let (sin, cos) = degrees.to_radians().sin_cos();
                let (x, y, across, down) =
                    ((xa + xb) / 2.0, (ya + yb) / 2.0, (xb - xa) / 2.0, (yb - ya) / 2.0);
                let dx = (across * cos).abs() + (down * sin).abs() / aspect;
                let dy = (down * cos).abs() + (across * sin).abs() * aspect;
                [x - dx, y - dy, x + dx, y + dy]
            }
            _ => [xa.min(xb), ya.min(yb), xa.max(xb), ya.max(yb)],
        };
        Some(Ok(corners.map(|fraction| fraction.clamp(0.0, 1.0) as f32)))
    }
}

/// The corners of the upright box around some points.
pub(crate) fn around(points: impl Iterator<Item = [f64; 2]>) -> Option<[f64; 4]> {
    // Unlike `f64::min`, these let a NaN through to where it is refused.
    let low = |a: f64, b: f64| if b < a || b.is_nan() { b } else { a };
    let high = |a: f64, b: f64| -low(-a, -b);
    let join =
        |a: [f64; 4], b: [f64; 4]| [low(a[0], b[0]), low(a[1], b[1]), high(a[2], b[2]), high(a[3], b[3])];
    points.map(|[x, y]| [x, y, x, y]).reduce(join)
}

/// An image's words or objects, some of whose boxes may still wait for the image's size.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Marks {
    words: Arc<[Word]>,
    waiting: Vec<(usize, Shape)>,
    /// The file's name for the list of boxes.
    field: &'static str,
}

impl Marks {
    pub fn new(
        field: &'static str,
        items: impl Iterator<Item = (String, Option<Shape>)>,
        size: Option<Size>,
    ) -> Checked<Self> {
        let (mut waiting, mut problem) = (Vec::new(), None);
        let word = |(index, (text, shape)): (usize, (String, Option<Shape>))| {
            let bbox = shape.and_then(|shape| {
                let bbox = shape.upright(size);
                waiting.extend(bbox.is_none().then_some((index, shape)));
                bbox?.map_err(|cause| problem.get_or_insert_with(|| bad_box(field, index, &cause))).ok()
            });
            Word { text, bbox }
        };
        let words = items.enumerate().map(word).collect();
        problem.map_or(Ok(Self { words, waiting, field }), Err)
    }

    /// Pairs texts with a list of boxes in one unit, if there is such a list.
    pub fn paired(
        field: &'static str,
        texts: Vec<String>,
        boxes: Option<(&[Corners], Unit)>,
        size: Option<Size>,
    ) -> Checked<Self> {
        let Some((boxes, unit)) = boxes else {
            return Self::new(field, texts.into_iter().map(|text| (text, None)), size);
        };
        if texts.len() != boxes.len() {
            return Err(format!("has {} entries but {} boxes in `{field}`", texts.len(), boxes.len()));
        }
        let numbers = || boxes.iter().flat_map(|corners| corners.0);
        if matches!(unit([0.0; 4]), Shape::Pixels(_))
            && numbers().all(|number| number.abs() < 1.5)
            && numbers().any(|number| number.fract() != 0.0)
        {
            return Err(format!("has boxes in `{field}` that seem to be in fractions, not pixels"));
        }
        Self::new(
            field,
            texts.into_iter().zip(boxes).map(|(text, corners)| (text, Some(unit(corners.0)))),
            size,
        )
    }

    pub fn texts(&self) -> impl ExactSizeIterator<Item = &str> {
        self.words.iter().map(|word| word.text.as_str())
    }

    /// Whether the words and boxes are equal, whichever formats they came in.
    pub fn same(&self, other: &Self) -> bool {
        self.words == other.words && self.waiting == other.waiting
    }

    pub fn has_boxes(&self) -> bool {
        self.needs_size() || self.words.iter().any(|word| word.bbox.is_some())
    }

    pub fn needs_size(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn finish(&self, size: Option<Size>) -> Checked<Arc<[Word]>> {
        let mut words = self.words.clone();
        for &(index, shape) in &self.waiting {
            let Some(bbox) = shape.upright(size) else {
                let kind =
                    if matches!(shape, Shape::Pixels(_)) { "boxes in pixels" } else { "rotated boxes" };
                return Err(format!(
                    "has {kind}, but its size is unknown; give the folder of images, or `image_width` and \
                     `image_height` in the questions"
                ));
            };
            Arc::make_mut(&mut words)[index].bbox =
                Some(bbox.map_err(|cause| bad_box(self.field, index, &cause))?);
        }
        Ok(words)
    }
}

impl From<Arc<[Word]>> for Marks {
    fn from(words: Arc<[Word]>) -> Self {
        Self { words, waiting: Vec::new(), field: "" }
    }
}

fn bad_box(field: &str, index: usize, cause: &str) -> String {
    format!("has a box, {field}[{index}], that {cause}")
}

/// A box as a list: two corners, two corners and two more numbers, or four corners.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Corners(pub [f64; 4]);

impl<'de> Deserialize<'de> for Corners {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(CornersVisitor)
    }
}

struct CornersVisitor;

impl<'de> Visitor<'de> for CornersVisitor {
    type Value = Corners;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a box of 4, 6 or 8 numbers")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Corners, A::Error> {
        let (mut numbers, mut len) = ([0.0; 9], 0);
        while len < numbers.len()
            && let Some(number) = items.next_element()?
        {
            numbers[len] = number;
            len += 1;
        }
        let corners = match len {
            4 | 6 => numbers.first_chunk().copied(),
            8 => around(numbers.as_chunks().0.iter().copied()),
            _ => None,
        };
        corners.map(Corners).ok_or_else(|| de::Error::invalid_length(len, &self))
    }
}

/// An image's width or height: a number, perhaps in quotes. One that is not positive stands for "unknown".
#[derive(Clone, Copy)]
pub(crate) struct Side(f64);

pub(crate) fn size(width: Option<Side>, height: Option<Side>) -> Option<Size> {
    Some([width?.0, height?.0])
        .filter(|sides| sides.iter().all(|side| (1.0..=f64::from(u32::MAX)).contains(side)))
}

impl<'de> Deserialize<'de> for Side {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SideVisitor).map(Side)
    }
}

struct SideVisitor;

impl Visitor<'_> for SideVisitor {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number of pixels")
    }

    fn visit_f64<E: de::Error>(self, pixels: f64) -> Result<f64, E> {
        Ok(pixels)
    }

    fn visit_u64<E: de::Error>(self, pixels: u64) -> Result<f64, E> {
        Ok(pixels as f64)
    }

    fn visit_i64<E: de::Error>(self, pixels: i64) -> Result<f64, E> {
        Ok(pixels as f64)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<f64, E> {
        text.trim()
            .parse::<u32>()
            .map(f64::from)
            .map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}
