//! What a batch gives besides its word embeddings, and the checks on it.

use std::fmt;

use candle_core::Tensor;

use crate::{FusionConfig, FusionError, Result};

/// The largest size of a box coordinate. Boxes often overhang the image a little; a coordinate past this
/// limit is taken for pixels and refused.
pub const MAX_COORDINATE: f32 = 16.0;

/// The part of the input that a token belongs to. Its number is its row in the segment embedding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Segment {
    /// The question.
    Question = 0,
    /// Words read from the image.
    Ocr = 1,
    /// Labels of detected objects.
    Object = 2,
    /// Image patches. Whatever word embedding a patch token is given is discarded.
    Patch = 3,
}

impl fmt::Display for Segment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Question => "question",
            Self::Ocr => "OCR",
            Self::Object => "object",
            Self::Patch => "patch",
        })
    }
}

/// Where one token comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Token {
    /// The token's segment.
    pub segment: Segment,
    /// Its row in that segment's [`Regions`] or patches, counted over the whole batch. All pieces of a word,
    /// and its separator, share a row. Question tokens and prefixes have `None`.
    pub region: Option<u32>,
}

/// The OCR words, or the objects, of a whole batch: one row for each. Rows that no token points at cost no
/// projection.
#[derive(Debug, Clone, Default)]
pub struct Regions {
    /// For each region, `[x1, y1, x2, y2]` in fractions of the image, or `None` for no box terms. Its length
    /// is the number of regions, even when none has a box.
    pub boxes: Vec<Option<[f32; 4]>>,
    /// `[regions, feature_width]`, in any dtype and on any device. Ignored when the setting is off. The
    /// values are not inspected, so a NaN here becomes a NaN in the output.
    pub features: Option<Tensor>,
    /// For a batch that mixes regions with and without features, which rows of `features` are real. The
    /// others get no feature term. `None` means all of them.
    pub has_features: Option<Vec<bool>>,
}

/// The Tag variant of word separation (SaL, Table 6).
#[derive(Debug, Clone)]
pub struct Tags {
    /// For each token, whether `embedding` is added to its word embedding.
    pub flags: Vec<bool>,
    /// The `<context>` row of the word embedding table, `[width]` or `[1, width]`. It gets a gradient.
    pub embedding: Tensor,
}

/// A packed batch: the tokens of all its examples, end to end, and what they point at.
#[derive(Debug, Clone, Default)]
pub struct FusionInputs {
    /// One entry for each row of the word embeddings.
    pub tokens: Vec<Token>,
    /// The regions of [`Segment::Ocr`].
    pub ocr: Regions,
    /// The regions of [`Segment::Object`].
    pub objects: Regions,
    /// The rows of [`Segment::Patch`]: `[patches, patch_width]`, in any dtype and on any device.
    pub patches: Option<Tensor>,
    /// Only for the Tag variant.
    pub tags: Option<Tags>,
}

impl FusionInputs {
    /// Checks every shape, box and index, so that later code can rely on them.
    pub(crate) fn check(&self, config: &FusionConfig, width: usize) -> Result<()> {
        self.ocr.check(Segment::Ocr, "ocr", config.ocr_features.then_some(config.ocr_feature_width))?;
        let feature_width = config.object_features.then_some(config.object_feature_width);
        self.objects.check(Segment::Object, "objects", feature_width)?;

        let patches = self.patches.as_ref().filter(|_| config.patches);
        let patch_count = patches.and_then(|patches| patches.dims().first().copied()).unwrap_or(0);
        if let Some(patches) = patches {
            check_shape("patches", patches.dims(), &[patch_count, config.patch_width])?;
        }
        if let Some(Tags { flags, embedding }) = &self.tags {
            check_shape("tags.flags", &[flags.len()], &[self.tokens.len()])?;
            if embedding.dims() != [1, width] {
                check_shape("tags.embedding", embedding.dims(), &[width])?;
            }
        }

        for (token, &Token { segment, region }) in self.tokens.iter().enumerate() {
            let regions = match segment {
                Segment::Question => 0,
                Segment::Ocr => self.ocr.boxes.len(),
                Segment::Object => self.objects.boxes.len(),
                Segment::Patch if !config.patches => return Err(FusionError::PatchesOff(token)),
                Segment::Patch if region.is_none() => return Err(FusionError::PatchWithoutRegion(token)),
                Segment::Patch => patch_count,
            };
            if let Some(region) = region.filter(|&region| region as usize >= regions) {
                return Err(FusionError::Region { token, segment, region, regions });
            }
        }
        Ok(())
    }

    /// The distinct rows that the tokens of `segment` point at, in order.
    pub(crate) fn used_rows(&self, segment: Segment) -> Vec<u32> {
        let tokens = self.tokens.iter().filter(|token| token.segment == segment);
        let mut rows: Vec<u32> = tokens.filter_map(|token| token.region).collect();
        rows.sort_unstable();
        rows.dedup();
        rows
    }
}

impl Regions {
    /// `feature_width` is `None` when features are switched off.
    fn check(&self, segment: Segment, name: &str, feature_width: Option<usize>) -> Result<()> {
        for (region, corners) in self.boxes.iter().enumerate() {
            if let Some(corners) = *corners
                && !corners.iter().all(|at| at.abs() <= MAX_COORDINATE)
            {
                return Err(FusionError::InvalidBox { segment, region, corners });
            }
        }
        let regions = self.boxes.len();
        if let (Some(features), Some(feature_width)) = (&self.features, feature_width) {
            check_shape(format_args!("{name}.features"), features.dims(), &[regions, feature_width])?;
        }
        if let Some(flags) = &self.has_features {
            check_shape(format_args!("{name}.has_features"), &[flags.len()], &[regions])?;
        }
        Ok(())
    }
}

pub(crate) fn check_shape(input: impl fmt::Display, got: &[usize], want: &[usize]) -> Result<()> {
    if got == want {
        return Ok(());
    }
    Err(FusionError::Shape { input: input.to_string(), got: got.to_vec(), want: want.to_vec() })
}
