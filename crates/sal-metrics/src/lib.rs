//! TextVQA accuracy, ST-VQA accuracy and ANLS.
