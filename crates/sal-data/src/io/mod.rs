//! Files as text and JSON, and writes that cannot leave half a file.

mod atomic;
pub(crate) mod json;
pub(crate) mod text;

pub use atomic::{check_writable, write_atomic};
pub use json::read_json;
pub use text::{MAX_FILE_BYTES, read_lines, read_text};
