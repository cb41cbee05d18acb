//! Datasets, predictions, tokenizers and model files as plain records. No tensors.
//!
//! ```
//! use sal_data::{nearest_word_scenes, read_ocr, read_records, write_records};
//!
//! let dir = tempfile::tempdir()?;
//! let (questions, ocr) = (dir.path().join("questions.json"), dir.path().join("ocr.json"));
//! write_records(&nearest_word_scenes(4, 0), &questions, &ocr)?; // TextVQA and Rosetta format
//!
//! let records = read_records(&questions, Some(&read_ocr([&ocr])?))?;
//! assert_eq!(records.len(), 4);
//! assert!(records[0].question.starts_with("which word is nearest to"));
//! assert!(records[0].words.iter().any(|word| word.text == records[0].answers[0]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Images`] does the same with objects, features and image files as well, in any format that is read.
//!
//! Every error names its file and, where there is one, the record. Print its whole
//! [`source`](std::error::Error::source) chain to get the cause.
//!
//! The `hub` feature lets [`ModelFiles`] open Hugging Face Hub ids as well as folders. The `zstd`
//! feature reads Parquet files that are compressed with Zstandard. Both need a C compiler.

mod boxes;
mod captions;
mod draw;
mod error;
mod features;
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

pub use captions::{
    Alternatives, Caption, Captioned, join_captions, join_submissions, read_captions, write_captions,
};
pub use error::{DataError, IdList, Result, Subject};
pub use features::{Features, Matrix, Visual};
pub use figures::{Figure, FigureImages, read_figures, require_captions, write_figures};
pub use id::Id;
pub use images::{Extracted, Extraction, Extractors, ImageFolder, Images, Sources, Survey};
pub use io::{MAX_FILE_BYTES, check_writable, read_json, read_lines, read_text, write_atomic};
pub use model::ModelFiles;
pub use plots::generated_figures;
pub use predictions::{Answered, Prediction, join_predictions, read_predictions, write_predictions};
pub use questions::{Question, read_questions};
pub use record::{Record, read_records, require_answers, write_records};
pub use scenes::nearest_word_scenes;
pub use tokenizer::Tokenizer;
pub use words::{Ocr, Word, read_ocr};
