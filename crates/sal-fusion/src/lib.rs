//! Word, box and visual embeddings fused into one transformer input.
