//! Pickles and NumPy files: parse one, then read all of it in each way that the crate does.

#![no_main]

#[path = "../../crates/sal-data/src/python/mod.rs"]
mod python;

use python::{Document, Value};
use serde::Deserialize;

#[derive(Deserialize)]
struct Row {
    question: Option<String>,
    answers: Option<Vec<String>>,
    bbox: Option<Vec<Vec<f64>>>,
}

fn read(document: &Document, value: Value) {
    let _ = serde_json::Value::deserialize(document.deserializer(value));
    let _ = Row::deserialize(document.deserializer(value));
    for wanted in [1, usize::MAX] {
        if let (Ok((rows, width)), Ok(values)) =
            (document.matrix_shape(value), document.matrix(value, wanted))
        {
            assert_eq!(values.len(), rows.min(wanted) * width);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(document) = Document::parse(bytes.to_vec().into()) else { return };
    let root = document.root();
    read(&document, root);
    for key in ["features", "bbox", "objects", "ocr_tokens"] {
        if let Ok(Some(value)) = document.get(root, key) {
            read(&document, value);
        }
    }
    document.items(root).into_iter().flatten().take(4).for_each(|&item| read(&document, item));
});
