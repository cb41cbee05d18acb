//! Packed batches, sub-layers and decoding shared by encoder-decoder models.
