//! Images to OCR words, objects and visual features.
