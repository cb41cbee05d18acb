//! Text in, text out.

use rayon::prelude::*;
use sal_data::Tokenizer;

use crate::search::Search;
use crate::{Error, Model, Result, Tokens};

/// The most lines, and about the most bytes, that [`generate_lines`] holds at one time.
const WINDOW: (usize, usize) = (2048, 4 << 20);

/// The model's outputs for each line, in order. `progress` is told how many more lines are done.
pub fn generate_text(
    model: &Model,
    tokenizer: &Tokenizer,
    lines: &[impl AsRef<str>],
    search: &Search,
    progress: impl FnMut(usize),
) -> Result<Vec<Vec<String>>> {
    let lines = lines.iter().map(|line| Ok(line.as_ref()));
    generate_lines(model, tokenizer, lines, search, progress).collect()
}

/// [`generate_text`] for a stream of any length, such as [`Lines`](sal_data::Lines), in bounded
/// memory. It reads up to 2,048 lines ahead of what it gives. Nothing follows an error.
pub fn generate_lines<L: AsRef<str> + Sync>(
    model: &Model,
    tokenizer: &Tokenizer,
    lines: impl IntoIterator<Item = sal_data::Result<L>>,
    search: &Search,
    mut progress: impl FnMut(usize),
) -> impl Iterator<Item = Result<Vec<String>>> {
    let (mut lines, mut done, limit) =
        (lines.into_iter().fuse(), 0, model.architecture().encoder.max_tokens());
    let mut next_window = move || -> Result<Vec<Vec<String>>> {
        let (mut window, mut bytes) = (Vec::new(), 0);
        while window.len() < WINDOW.0
            && bytes < WINDOW.1
            && let Some(line) = lines.next().transpose()?
        {
            bytes += line.as_ref().len();
            window.push(line);
        }
        let encoded: Vec<_> =
            window.par_iter().map(|line| tokenizer.encode_with_special(line.as_ref())).collect();
        let checked = encoded.into_iter().zip(done + 1..).map(|(ids, line)| match ids? {
            ids if ids.len() > limit => Err(Error::LineTooLong { line, tokens: ids.len(), limit }),
            ids => Ok(ids),
        });
        let outputs =
            generate(model, tokenizer, &checked.collect::<Result<Vec<_>>>()?, done, search, &mut progress);
        done += window.len();
        outputs
    };
    let (mut ready, mut failed) = (Vec::new().into_iter(), false);
    std::iter::from_fn(move || {
        if ready.len() == 0 && !failed {
            match next_window() {
                Ok(outputs) => ready = outputs.into_iter(),
                Err(error) => {
                    failed = true;
                    return Some(Err(error));
                }
            }
        }
        ready.next().map(Ok)
    })
}

/// [`generate_text`] for inputs that are already tokenised.
pub fn generate_from_ids(
    model: &Model,
    tokenizer: &Tokenizer,
    inputs: &[Vec<u32>],
    search: &Search,
    progress: impl FnMut(usize),
) -> Result<Vec<Vec<String>>> {
    generate(model, tokenizer, inputs, 0, search, progress)
}

/// `first` is the number of inputs before these, which decides their samples.
fn generate(
    model: &Model,
    tokenizer: &Tokenizer,
    inputs: &[Vec<u32>],
    first: usize,
    search: &Search,
    progress: impl FnMut(usize),
) -> Result<Vec<Vec<String>>> {
    search.check()?;
    let (lengths, examples): (Vec<usize>, Vec<u64>) = inputs.iter().map(Vec::len).zip(first as u64..).unzip();
    let source = |batch: &[usize], _: Option<&[usize]>| {
        model.source(&Tokens::new(batch.iter().map(|&index| &inputs[index])))
    };
    let outputs = search.run_all(model, &lengths, &examples, source, progress)?;
    outputs.par_iter().map(|found| found.iter().map(|ids| Ok(tokenizer.decode(ids)?)).collect()).collect()
}
