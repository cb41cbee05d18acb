//! What can go wrong.

use candle_core::DType;

use crate::{MAX_COORDINATE, MAX_WIDTH, Segment};

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, FusionError>;

/// A setting or an input that cannot be fused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FusionError {
    /// A width is zero or too large.
    #[error("fusion setting `{setting}` is {value}, but must be from 1 to {MAX_WIDTH}")]
    Width {
        /// The setting's name.
        setting: &'static str,
        /// The value that was given.
        value: usize,
    },
    /// An input disagrees with the settings, or with the number of tokens or regions.
    #[error("fusion input `{input}` has shape {got:?}, but must have shape {want:?}")]
    Shape {
        /// The input's name, such as `ocr.features`.
        input: String,
        /// The shape that was given.
        got: Vec<usize>,
        /// The shape that is needed.
        want: Vec<usize>,
    },
    /// The word embeddings are not in the weights' dtype.
    #[error("the word embeddings are {got:?}, but the fusion weights are {want:?}")]
    DType {
        /// The dtype of the word embeddings.
        got: DType,
        /// The dtype of the weights.
        want: DType,
    },
    /// A token points past its segment's regions. The question has none.
    #[error("token {token} points at region {region}, but the {segment} segment has {regions} regions")]
    Region {
        /// The token's index in the batch.
        token: usize,
        /// The token's segment.
        segment: Segment,
        /// The row that it points at.
        region: u32,
        /// The number of rows there are.
        regions: usize,
    },
    /// A patch token points at no patch.
    #[error("token {0} is a patch, but points at no row of the patches")]
    PatchWithoutRegion(usize),
    /// There is a patch token, but no weights to project it.
    #[error("token {0} is a patch, but the fusion setting `patches` is off")]
    PatchesOff(usize),
    /// A coordinate is not finite, or too large to be a fraction of the image.
    #[error(
        "{segment} region {region} has the box {corners:?}, but coordinates must be fractions of the image \
         (at most {MAX_COORDINATE} in size)"
    )]
    InvalidBox {
        /// The region's segment.
        segment: Segment,
        /// The region's row.
        region: usize,
        /// The box that was given.
        corners: [f32; 4],
    },
    /// A tensor operation failed, or a weight is missing.
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}
