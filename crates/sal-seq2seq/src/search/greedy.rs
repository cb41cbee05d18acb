//! Greedy search.

use candle_core::{Result, bail};
use sal_kernels::argmax::{NOT_FINITE, argmax};

use crate::{Decoding, Model, Source};

/// The likeliest next token, again and again, for each source sequence. A result stops before the
/// end token, or after `max_new_tokens`. Finished rows leave the batch.
pub fn greedy(model: &Model, source: &Source, max_new_tokens: usize) -> Result<Vec<Vec<u32>>> {
    let (backend, special) = (model.backend(), model.architecture().tokens);
    backend.run(|| {
        let mut decoding = Decoding::new(model, source, max_new_tokens)?;
        let mut outputs = vec![Vec::new(); source.lengths.len()];
        let mut live: Vec<usize> = (0..outputs.len()).collect();
        for _ in 0..max_new_tokens {
            let latest = live.iter().map(|&row| outputs[row].last().copied().unwrap_or(special.start));
            let next = argmax(backend, &decoding.step(&latest.collect::<Vec<_>>())?)?.to_vec1::<u32>()?;
            if next.contains(&NOT_FINITE) {
                bail!("the model's logits are not finite (NaN or infinity)");
            }
            decoding.retain(next.iter().map(|&token| token != special.end));
            let going = live.iter().zip(next).filter(|(_, token)| *token != special.end);
            live = going
                .map(|(&row, token)| {
                    outputs[row].push(token);
                    row
                })
                .collect();
            if live.is_empty() {
                break;
            }
        }
        Ok(outputs)
    })
}
