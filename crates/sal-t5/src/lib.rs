//! Trainable T5, T5 v1.1 and Flan-T5 on fused kernels.
