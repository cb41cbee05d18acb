//! A small T5 on the device against the same one on the CPU.

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use sal_kernels::attention::{Bias, Buckets};
use sal_kernels::loss::Loss;
use sal_kernels::verify::{Report, tolerance};
use sal_kernels::{Backend, Grads, Key};
use sal_seq2seq::{Decoding, DropoutRates, Model, Noise, Room, Source, Target, Tokens};
use sal_t5::T5Config;

use crate::Finding;

const VOCABULARY: u32 = 96;

type Named = Vec<(String, Tensor)>;

/// Heads of width 64, as in every pretrained T5. The activation is smooth, because where ReLU's input
/// is near zero a rounding error changes the gradient by its whole size.
fn model(backend: &Backend) -> Result<Model> {
    let config = T5Config {
        vocab_size: VOCABULARY as usize,
        d_model: 96,
        d_ff: 128,
        num_layers: 2,
        num_heads: 2,
        feed_forward_proj: "gated-gelu".into(),
        ..T5Config::default()
    };
    Ok(Model::random(config.architecture()?, backend, Key::new(0))?)
}

fn tokens(key: Key, lengths: &[u64]) -> Tokens {
    let ids = |&length: &u64| {
        (0..length).map(|place| key.fold(length).fold(place).bits() % VOCABULARY).collect::<Vec<_>>()
    };
    Tokens::new(lengths.iter().map(ids))
}

/// A ragged batch with an extra table of unit variance.
fn source(model: &Model) -> Result<(Tokens, Source)> {
    let inputs = tokens(Key::new(1), &[1, 63, 64, 65, 645]);
    let table = Key::new(2).normal((9, 2), 1.0, model.backend().device())?;
    let codes = inputs.ids().values().iter().map(|&id| id as i32 % 7 - 2).collect();
    let bias = Bias::within(table, Buckets::new([0, 1, 2, 3, 4, 5, 6, 7, 8])?, codes);
    let source = Source { bias: Some(bias), ..model.source(&inputs)? };
    Ok((inputs, source))
}

/// The logits, the loss and every gradient, with dropout on.
fn results(backend: &Backend) -> Result<Named> {
    let model = model(backend)?;
    let ((inputs, source), target) = (source(&model)?, Target::new(tokens(Key::new(3), &[25, 1, 8, 66, 7])));
    let noise = Noise { key: Key::new(4), examples: (0..5).collect(), rates: DropoutRates::all(0.1) };
    let mut grads = Grads::zeros(model.params())?;
    let (logits, tape) = model.forward(&source, &target, Some(&noise))?;
    let (loss, d_logits) = Loss::CrossEntropy { smoothing: 0.0 }.mean(backend, &logits, &target.one_hot())?;
    let found = model.backward(tape, &d_logits, &mut grads)?;
    model.embed_backward(inputs.ids(), &found.embeddings, &mut grads)?;
    let table = found.bias_table.context("the extra table has no gradient")?;
    let mut results = vec![
        ("the logits".into(), logits),
        ("the loss".into(), loss),
        ("the extra table's gradient".into(), table),
    ];
    for (name, slot) in model.params().plan().slots() {
        results.push((format!("the gradient of {name}"), grads.get(slot)?));
    }
    Ok(results)
}

/// Compares by norms: the length of the difference over the length of what is expected.
fn compare(op: &'static str, backend: &Backend, run: fn(&Backend) -> Result<Named>) -> Result<Finding> {
    let mut report = Report::new(op, tolerance(backend));
    for ((name, got), (_, want)) in run(backend)?.into_iter().zip(run(&Backend::reference(&Device::Cpu))?) {
        let length = |x: Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
        let error = length((got.to_device(&Device::Cpu)? - &want)?)? / length(want)?;
        report.note(error.into(), || name);
    }
    Ok(report.into())
}

/// A whole training step's outputs and gradients, against the CPU reference.
pub fn step(backend: &Backend) -> Result<Finding> {
    compare("T5 step", backend, results)
}

/// The same step twice, which must give the same bits.
pub fn repeatability(backend: &Backend) -> Result<Finding> {
    let bits = || -> Result<Vec<u32>> {
        let tensors = results(backend)?.into_iter().map(|(_, tensor)| tensor.flatten_all()?.to_vec1::<f32>());
        Ok(tensors.collect::<candle_core::Result<Vec<_>>>()?.concat().into_iter().map(f32::to_bits).collect())
    };
    let (first, second) = (bits()?, bits()?);
    let differing = first.iter().zip(&second).filter(|(a, b)| a != b).count();
    let detail = format!("{differing} of {} values differ between two runs", first.len());
    Ok(Finding { name: "repeatability", passed: differing == 0, detail })
}

/// Cached decoding's logits against the CPU reference, with rows leaving the batch, joining it, and
/// branching as beams do.
pub fn decoding(backend: &Backend) -> Result<Finding> {
    compare("decoding", backend, |backend| {
        let (model, room) = (model(backend)?, Room { inputs: 5, source_tokens: 838, branches: 2, steps: 24 });
        let (mut decoding, mut rows, mut results) = (Decoding::new(&model, room)?, 5, Vec::new());
        decoding.admit(&source(&model)?.1)?;
        for step in 0..24 {
            let logits = decoding.step(tokens(Key::new(5).fold(step), &[rows]).ids().values())?;
            results.push((format!("the logits of step {step}"), logits.force_contiguous()?));
            let parents: &[usize] = match step {
                3 => &[0, 2, 3, 4],
                7 => &[0, 0, 1, 1, 2, 2, 3, 3],
                9 | 10 => &[1, 1, 3, 2, 4, 4, 6, 7],
                15 => &[0, 0, 4, 5, 7, 6],
                _ => continue,
            };
            decoding.select(parents)?;
            rows = parents.len() as u64;
            if step == 15 {
                decoding.admit(&model.source(&tokens(Key::new(6), &[70, 9]))?)?;
                rows += 2;
            }
        }
        Ok(results)
    })
}
