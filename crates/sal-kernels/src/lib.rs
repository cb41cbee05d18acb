//! Fused transformer ops with hand-written backward passes.
