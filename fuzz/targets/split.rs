//! JSON lists: rows that were parsed in pieces must equal those of one pass in order.

#![no_main]

#[path = "../../crates/sal-data/src/io/split.rs"]
mod split;

use serde::Deserialize;

/// Like the crate's rows, it reads some fields and skips the rest.
#[derive(Debug, PartialEq, Deserialize)]
struct Row {
    question_id: Option<serde_json::Value>,
    image_id: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Wrapped {
    data: Vec<Row>,
}

libfuzzer_sys::fuzz_target!(
    init: rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap(),
    |text: &str| {
        for piece_bytes in [1, 40, 4096] {
            let Some(rows) = split::rows::<Row>(text, piece_bytes) else { continue };
            let whole = match text.trim_start().starts_with('[') {
                true => serde_json::from_str(text),
                false => serde_json::from_str(text).map(|Wrapped { data }| data),
            };
            assert_eq!(rows, whole.unwrap());
        }
    }
);
