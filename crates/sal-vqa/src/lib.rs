//! Separate and Locate: answering questions about text in images.
