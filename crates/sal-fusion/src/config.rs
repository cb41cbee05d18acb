//! Which terms are added to the word embeddings.

use serde::{Deserialize, Serialize};

use crate::{FusionError, Result};

/// The largest width of the model, a feature or a patch.
pub const MAX_WIDTH: usize = 16_384;

/// A switch for each term. The defaults suit data that has boxes but no visual features; the paper's full
/// model also sets `ocr_features` and `object_features`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FusionConfig {
    /// Add the projection of each OCR word's box. Default true.
    pub ocr_boxes: bool,
    /// Add the projection of each OCR word's visual feature. Default false.
    pub ocr_features: bool,
    /// The width of those features. Default 2048, as Faster R-CNN gives.
    pub ocr_feature_width: usize,
    /// Add the projection of each object's box. Default true.
    pub object_boxes: bool,
    /// Add the projection of each object's visual feature. Default false.
    pub object_features: bool,
    /// The width of those features. Default 2048.
    pub object_feature_width: usize,
    /// Accept a fourth segment of image patches. Default false.
    pub patches: bool,
    /// The width of a patch's feature. Default 768, as ViT-Base gives.
    pub patch_width: usize,
    /// Add a learned embedding of each token's segment. Default true.
    pub segment: bool,
    /// Pass the word embeddings of the OCR and object segments through the paper's `W_t5`, one for each
    /// segment, which starts as the identity. Default false.
    pub word_projection: bool,
    /// Add LaTr's layout embedding of each OCR word's box, whether or not `ocr_boxes` is on. Default false.
    pub layout: bool,
}

impl Default for FusionConfig {
    fn default() -> Self {
        Self {
            ocr_boxes: true,
            ocr_features: false,
            ocr_feature_width: 2048,
            object_boxes: true,
            object_features: false,
            object_feature_width: 2048,
            patches: false,
            patch_width: 768,
            segment: true,
            word_projection: false,
            layout: false,
        }
    }
}

impl FusionConfig {
    /// Checks that each width is from 1 to [`MAX_WIDTH`]. [`Fusion::new`](crate::Fusion::new) does this too.
    pub fn validate(&self) -> Result<()> {
        check_width("ocr_feature_width", self.ocr_feature_width)?;
        check_width("object_feature_width", self.object_feature_width)?;
        check_width("patch_width", self.patch_width)
    }
}

pub(crate) fn check_width(setting: &'static str, value: usize) -> Result<()> {
    if (1..=MAX_WIDTH).contains(&value) { Ok(()) } else { Err(FusionError::Width { setting, value }) }
}
