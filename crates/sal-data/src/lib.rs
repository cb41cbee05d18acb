//! Datasets, predictions, tokenizers and model files as plain records.
