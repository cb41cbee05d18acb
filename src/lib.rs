//! The root package holds the examples, benchmarks and end-to-end tests. The library is in `crates/`.
