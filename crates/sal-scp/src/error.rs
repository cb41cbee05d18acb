//! What can go wrong.

use candle_core::DType;

use crate::{MAX_COORDINATE, MAX_DENSE_ELEMENTS, MAX_GRID, MAX_HEADS, MAX_SCALE};

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, ScpError>;

/// A setting, table or box that SCP cannot use.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ScpError {
    /// The grid is empty or too fine.
    #[error("SCP setting `grid` is {0}, but must be from 1 to {MAX_GRID}")]
    Grid(usize),
    /// The scale is not a positive number within the limit.
    #[error("SCP setting `scale` is {0}, but must be above 0 and at most {MAX_SCALE}")]
    Scale(f64),
    /// There are no heads, or too many.
    #[error("SCP was given {0} heads, but takes from 1 to {MAX_HEADS}")]
    Heads(usize),
    /// A table does not fit the settings.
    #[error(
        "the SCP table is {dtype:?} {shape:?}, but these settings need floats of shape [{buckets}, heads]"
    )]
    Table {
        /// The shape that was given.
        shape: Vec<usize>,
        /// The dtype that was given.
        dtype: DType,
        /// The rows that the settings need.
        buckets: usize,
    },
    /// A coordinate is not finite, or too large to be a fraction of the image.
    #[error(
        "token {token}{} has the box {corners:?}, but coordinates must be fractions of the image \
         (at most {MAX_COORDINATE} in size)",
        example.map(|example| format!(" of example {example}")).unwrap_or_default()
    )]
    InvalidBox {
        /// The token's row in a padded batch; `None` in a packed one.
        example: Option<usize>,
        /// The token's index in that row.
        token: usize,
        /// The box that was given.
        corners: [f32; 4],
    },
    /// The dense bias would pass [`MAX_DENSE_ELEMENTS`].
    #[error("a dense SCP bias of shape {0:?} would hold more than {MAX_DENSE_ELEMENTS} values")]
    TooLarge([usize; 4]),
    /// A tensor operation failed, or the weights lack the table.
    #[error(transparent)]
    Tensor(#[from] candle_core::Error),
}
