//! Text Semantic Separation: a question, OCR words and objects as one token sequence.
