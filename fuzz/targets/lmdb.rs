//! LMDB files: whatever is listed must be in order and lie within the file.

#![no_main]

#[path = "../../crates/sal-data/src/python/mod.rs"]
mod python;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(entries) = python::lmdb::entries(&bytes.to_vec().into()) else { return };
    assert!(entries.is_sorted_by(|(a, _), (b, _)| a < b));
    assert!(entries.iter().all(|(_, value)| value.end <= bytes.len() as u64));
    assert!(entries.iter().map(|(key, _)| key.len()).sum::<usize>() <= bytes.len());
});
