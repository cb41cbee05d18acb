//! Text in, text out.

use sal_data::Tokenizer;

use crate::search::greedy;
use crate::{Error, MAX_SEQUENCE_TOKENS, Model, Result, Tokens, batches_by_length};

/// The model's greedy output for each line, in order. `progress` is told how many more are done.
pub fn generate_text(
    model: &Model,
    tokenizer: &Tokenizer,
    lines: &[impl AsRef<str>],
    max_new_tokens: usize,
    mut progress: impl FnMut(usize),
) -> Result<Vec<String>> {
    let mut inputs = Vec::with_capacity(lines.len());
    for (index, line) in lines.iter().enumerate() {
        let ids = tokenizer.encode_with_special(line.as_ref())?;
        if ids.len() > MAX_SEQUENCE_TOKENS {
            return Err(Error::LineTooLong {
                line: index + 1,
                tokens: ids.len(),
                limit: MAX_SEQUENCE_TOKENS,
            });
        }
        inputs.push(ids);
    }
    // The cache holds the new tokens as well as the source's.
    let lengths: Vec<usize> = inputs.iter().map(|ids| ids.len().saturating_add(max_new_tokens)).collect();
    let mut outputs = vec![String::new(); lines.len()];
    for batch in batches_by_length(&lengths, model.backend()) {
        let source = model.source(&Tokens::new(batch.iter().map(|&index| &inputs[index])))?;
        for (&index, ids) in batch.iter().zip(greedy(model, &source, max_new_tokens)?) {
            outputs[index] = tokenizer.decode(&ids)?;
        }
        progress(batch.len());
    }
    Ok(outputs)
}
