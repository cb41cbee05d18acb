//! SentencePiece models: a normalisation table that is accepted must be safe to use.

#![no_main]

// Of `tokenizers` the parser needs one re-export, and the rest is slow to build.
extern crate self as tokenizers;
pub mod normalizers {
    pub use spm_precompiled::Precompiled;
}

mod error {
    pub type Cause = Box<dyn std::error::Error + Send + Sync>;
}

#[path = "../../crates/sal-data/src/tokenizer/spiece.rs"]
mod spiece;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(spiece::SentencePiece { normalizer: Some(table), .. }) = spiece::SentencePiece::parse(bytes) {
        table.normalize_string("Plain ＡＢ ﬁ é\te\u{301} 字 \u{1f600}");
    }
});
