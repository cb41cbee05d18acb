//! Training a small T5 from random weights.

use anyhow::Result;
use candle_core::Device;
use sal_data::ModelFiles;
use sal_kernels::loss::Loss;
use sal_kernels::{Backend, Grads, Key};
use sal_seq2seq::{DropoutRates, Model, Noise, Target, Tokens, search};
use sal_t5::T5Config;
use sal_train::{Optimizer, Parameter, Recipe};

use crate::Finding;

const STEPS: u64 = 120;
const BATCH: u64 = 16;
const TESTS: u64 = 100;

/// Rows of six symbols, of which one is from 2..8, one from 8..14 and the rest from 14..20. A row's
/// label is the first two kinds, and the end token.
fn batch(key: Key, count: u64) -> (Tokens, Vec<[u32; 3]>) {
    let example = |row: u64| {
        let draw = |what: u32| key.fold(row).fold(what.into()).bits() % 6;
        let mut symbols = [2, 8, 14, 14, 14, 14];
        symbols.iter_mut().zip(0..).for_each(|(symbol, place)| *symbol += draw(place));
        let label = [symbols[0], symbols[1], 1];
        symbols.swap(1, draw(6) as usize);
        symbols.rotate_left(draw(7) as usize);
        (symbols, label)
    };
    let (rows, labels): (Vec<_>, _) = (0..count).map(example).unzip();
    (Tokens::new(rows), labels)
}

/// A small model must learn to pick two symbols out of six, to over 80% on new rows, and its
/// checkpoint must answer the same on the CPU.
pub fn learning(backend: &Backend) -> Result<Finding> {
    let config = T5Config {
        vocab_size: 20,
        d_model: 64,
        d_ff: 128,
        num_layers: 1,
        num_heads: 1,
        tie_word_embeddings: false,
        ..T5Config::default()
    };
    let model = Model::random(config.architecture()?, backend, Key::new(0))?;
    let mut grads = Grads::zeros(model.params())?;
    let recipe = Recipe { steps: STEPS, learning_rate: 5e-3, ..Recipe::default() };
    let mut optimizer =
        Optimizer::new(&[Parameter::flat("model", model.params(), &grads)], &recipe, backend)?;
    for key in (0..STEPS).map(|step| Key::new(1).fold(step)) {
        let (inputs, labels) = batch(key, BATCH);
        let noise = Noise { key, examples: (0..BATCH).collect(), rates: DropoutRates::all(0.02) };
        let target = Target::new(Tokens::new(labels));
        let (logits, tape) = model.forward(&model.source(&inputs)?, &target, Some(&noise))?;
        let (_, d_logits) =
            Loss::CrossEntropy { smoothing: 0.0 }.mean(backend, &logits, &target.one_hot())?;
        model.embed_backward(
            inputs.ids(),
            &model.backward(tape, &d_logits, &mut grads)?.embeddings,
            &mut grads,
        )?;
        optimizer.step()?;
    }

    let folder = tempfile::tempdir()?;
    model.save(folder.path(), Vec::new())?;
    let on_cpu = sal_t5::load(&ModelFiles::open_dir(folder.path())?, &Backend::new(&Device::Cpu)?)?;
    let (inputs, labels) = batch(Key::new(2), TESTS);
    let answer = |model: &Model| search::greedy(model, &model.source(&inputs)?, 3);
    let (answers, cpu_answers) = (answer(&model)?, answer(&on_cpu)?);
    let right = answers.iter().zip(&labels).filter(|(answer, label)| answer[..] == label[..2]).count() as u64;
    let same = answers.iter().zip(&cpu_answers).filter(|(here, there)| here == there).count() as u64;
    // In bf16 a near tie may fall the other way.
    let passed =
        100 * right > 80 * TESTS && same + u64::from(backend.dtype() != on_cpu.backend().dtype()) >= TESTS;
    Ok(Finding {
        name: "learning",
        passed,
        detail: format!("{right} of {TESTS} right after {STEPS} steps, and {same} the same on the CPU"),
    })
}
