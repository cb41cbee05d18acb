//! Greedy search and sampling: each output has one row, which leaves the batch when it ends.

use candle_core::Result;
use rand::Rng;
use sal_kernels::Key;
use sal_kernels::top_k::Choice;

use super::{Output, Search};
use crate::{Decoding, Model, Source};

pub(super) fn run(
    search: &Search,
    model: &Model,
    source: &Source,
    examples: &[u64],
) -> Result<Vec<Vec<Output>>> {
    let (special, each) = (model.architecture().tokens, search.num_return_sequences);
    let mut decoding = Decoding::new(model, source, search.max_new_tokens, each)?;
    let mut histories = vec![vec![special.start]; examples.len() * each];
    let mut live: Vec<usize> = (0..histories.len()).collect();
    let mut parents: Vec<usize> = live.iter().map(|output| output / each).collect();
    let count = match (search.do_sample, search.top_k) {
        (false, _) => 1,
        (true, 0) => model.vocabulary(),
        (true, top_k) => top_k,
    };
    for step in 0..search.max_new_tokens {
        decoding.select(&parents)?;
        let current: Vec<&[u32]> = live.iter().map(|&output| &histories[output][..]).collect();
        let logits = decoding.step(&current.iter().map(|history| history[step]).collect::<Vec<_>>())?;
        let choices = search.choices(model, &logits, &current, count)?;

        let mut going = Vec::new();
        for (row, (&output, choices)) in live.iter().zip(choices).enumerate() {
            let key = Key::new(search.seed)
                .fold(examples[output / each])
                .fold((output % each) as u64)
                .fold(step as u64);
            let choice = if search.do_sample {
                draw(search, &choices[..count.min(choices.len())], key)
            } else {
                choices.first()
            };
            if let Some(choice) = choice.filter(|choice| choice.token != special.end) {
                histories[output].push(choice.token);
                going.push((row, output));
            }
        }
        (parents, live) = going.into_iter().unzip();
        if live.is_empty() {
            break;
        }
    }
    Ok(histories
        .chunks(each)
        .map(|outputs| outputs.iter().map(|history| history[1..].to_vec()).collect())
        .collect())
}

/// Draws from choices that are in order, best first, after temperature and `top_p`.
fn draw<'a>(search: &Search, choices: &'a [Choice], key: Key) -> Option<&'a Choice> {
    let best = choices.first()?.log_prob;
    let weights = choices.iter().map(|choice| f64::from((choice.log_prob - best) / search.temperature).exp());
    let sums: Vec<f64> = weights
        .scan(0.0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        })
        .collect();
    let enough = f64::from(search.top_p) * sums.last()?;
    let mass = sums[sums.partition_point(|&sum| sum < enough)];
    let point = key.rng().random::<f64>() * mass;
    choices.get(sums.partition_point(|&sum| sum <= point))
}
