//! Files as text, JSON and lists of records, and writes that cannot leave half a file.

mod atomic;
pub(crate) mod json;
mod lines;
mod parquet;
pub(crate) mod rows;
mod split;
pub(crate) mod strings;
pub(crate) mod text;
pub(crate) mod walk;

pub(crate) use atomic::is_draft;
pub use atomic::{check_writable, write_atomic};
pub use json::read_json;
pub use lines::{Lines, MAX_LINE_BYTES, read_lines};
pub use rows::may_be_json;
pub use text::{MAX_FILE_BYTES, read_appended_text, read_at_most, read_text};
