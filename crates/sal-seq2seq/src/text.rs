//! Text in, text out.

use sal_data::Tokenizer;

use crate::search::Search;
use crate::{Error, Model, Result, Tokens, batches_by_length};

/// The model's outputs for each line, in order. `progress` is told how many more lines are done.
pub fn generate_text(
    model: &Model,
    tokenizer: &Tokenizer,
    lines: &[impl AsRef<str>],
    search: &Search,
    progress: impl FnMut(usize),
) -> Result<Vec<Vec<String>>> {
    let (mut inputs, limit) = (Vec::with_capacity(lines.len()), model.architecture().encoder.max_tokens());
    for (index, line) in lines.iter().enumerate() {
        let ids = tokenizer.encode_with_special(line.as_ref())?;
        if ids.len() > limit {
            return Err(Error::LineTooLong { line: index + 1, tokens: ids.len(), limit });
        }
        inputs.push(ids);
    }
    generate_from_ids(model, tokenizer, &inputs, search, progress)
}

/// [`generate_text`] for inputs that are already tokenised.
pub fn generate_from_ids(
    model: &Model,
    tokenizer: &Tokenizer,
    inputs: &[Vec<u32>],
    search: &Search,
    mut progress: impl FnMut(usize),
) -> Result<Vec<Vec<String>>> {
    search.check()?;
    let lengths: Vec<usize> = inputs.iter().map(Vec::len).collect();
    let mut outputs = vec![Vec::new(); inputs.len()];
    for batch in batches_by_length(&lengths, search, model.backend()) {
        let source = model.source(&Tokens::new(batch.iter().map(|&index| &inputs[index])))?;
        let examples: Vec<u64> = batch.iter().map(|&index| index as u64).collect();
        for (&index, found) in batch.iter().zip(search.run(model, &source, &examples)?) {
            outputs[index] =
                found.iter().map(|ids| tokenizer.decode(ids)).collect::<sal_data::Result<_>>()?;
        }
        progress(batch.len());
    }
    Ok(outputs)
}
