//! Spatial Circle Position: a learned attention bias from the distance between boxes.
