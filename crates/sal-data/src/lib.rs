#![doc = include_str!("../README.md")]

mod batches;
mod boxes;
mod captions;
mod draw;
mod error;
mod features;
mod figure_images;
mod figures;
mod id;
mod images;
mod io;
mod model;
mod names;
mod plots;
mod predictions;
mod python;
mod questions;
mod record;
mod scenes;
mod tokenizer;
mod words;

pub use batches::fill_batches;
pub use captions::{
    Alternatives, Caption, Captioned, join_captions, join_submissions, read_captions, write_captions,
};
pub use error::{DataError, IdList, Result, Subject};
pub use features::{Features, Matrix, Visual};
pub use figure_images::FigureImages;
pub use figures::{Figure, read_figures, require_captions, write_figures};
pub use id::Id;
pub use images::{Extracted, Extraction, Extractors, ImageFolder, Images, Sources, Survey};
pub use io::{
    Lines, MAX_FILE_BYTES, MAX_LINE_BYTES, check_writable, may_be_json, read_appended_text, read_at_most,
    read_json, read_lines, read_text, write_atomic,
};
pub use model::ModelFiles;
pub use plots::generated_figures;
pub use predictions::{Answered, Prediction, join_predictions, read_predictions, write_predictions};
pub use questions::{Question, read_questions};
pub use record::{Record, read_records, require_answers, write_records};
pub use scenes::nearest_word_scenes;
pub use tokenizer::Tokenizer;
pub use words::{Ocr, Word, read_ocr};
