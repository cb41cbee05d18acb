//! Backbones against transformers: logits, loss, every gradient, ten optimiser steps, greedy text.

mod common;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use common::{assert_close, backends, cpu, files, fixture};
use sal_data::{ModelFiles, Tokenizer, read_json};
use sal_kernels::loss::Loss;
use sal_kernels::{Backend, Grads};
use sal_seq2seq::{Target, Tokens, generate_text};
use sal_train::{Optimizer, Parameter, Recipe};

const TOLERANCE: f64 = 1e-3;

/// See tests/oracle/seq2seq.py.
#[derive(serde::Deserialize)]
struct Expected {
    inputs: Vec<Vec<u32>>,
    labels: Vec<Vec<u32>>,
    rate: f64,
    losses: Vec<f32>,
    gradient_norms: Vec<f32>,
    lines: Vec<String>,
    new_tokens: usize,
    greedy: Vec<String>,
}

fn compare(files: &ModelFiles, oracle: &Path, backend: &Backend) -> Result<()> {
    let want: Expected = read_json(oracle.join("expected.json"))?;
    let tensors = candle_core::safetensors::load(oracle.join("expected.safetensors"), &Device::Cpu)?;
    let model = sal_t5::load(files, backend)?;
    let text = generate_text(&model, &Tokenizer::load(files)?, &want.lines, want.new_tokens, |_| ())?;
    assert_eq!(text, want.greedy);

    let plan = model.params().plan();
    assert_eq!(plan.slots().count(), tensors.keys().filter(|name| name.starts_with("gradient.")).count());
    let start = model.params().flat().copy()?.detach();
    let (inputs, target) = (Tokens::new(&want.inputs), Target::new(Tokens::new(&want.labels)));
    let mut grads = Grads::zeros(model.params())?;
    let recipe = Recipe { learning_rate: want.rate, warmup_steps: Some(0), ..Recipe::default() };
    let mut optimizer = Optimizer::new(&[Parameter::flat("all", model.params(), &grads)], &recipe, backend)?;
    let mut worst: BTreeMap<&str, f64> = BTreeMap::new();
    let mut check = |kind, what: &str, got: &Tensor, want: &Tensor, tolerance| {
        let error = assert_close(got, want, tolerance, &format!("{kind} {what} on {backend}"));
        worst.entry(kind).and_modify(|worst| *worst = worst.max(error)).or_insert(error);
    };
    for (step, (&loss, &norm)) in want.losses.iter().zip(&want.gradient_norms).enumerate() {
        let (logits, tape) = model.forward(&model.source(&inputs)?, &target, None)?;
        let (got_loss, d_logits) =
            Loss::CrossEntropy { smoothing: 0.0 }.mean(backend, &logits, &target.one_hot())?;
        let found = model.backward(tape, &d_logits, &mut grads)?;
        model.embed_backward(inputs.ids(), &found.embeddings, &mut grads)?;
        if step == 0 {
            check("logits", "", &logits, &tensors["logits"], TOLERANCE);
            for (name, slot) in plan.slots() {
                check("gradient", name, &grads.get(slot)?, &tensors[&format!("gradient.{name}")], TOLERANCE);
            }
        }
        check("loss", &format!("at step {step}"), &got_loss, &Tensor::new(loss, &Device::Cpu)?, TOLERANCE);
        check(
            "norm",
            &format!("at step {step}"),
            &optimizer.step()?,
            &Tensor::new(norm, &Device::Cpu)?,
            TOLERANCE,
        );
    }

    // Adam moves a weight by the full rate even where its gradient is rounding noise, so the ten
    // steps' movement is compared as a whole, not at its worst element.
    let squares = |x: Tensor| Ok::<_, anyhow::Error>(f64::from(x.sqr()?.sum_all()?.to_scalar::<f32>()?));
    let (mut apart, mut moved) = (0.0, 0.0);
    for (name, slot) in plan.slots() {
        let trained = &tensors[&format!("trained.{name}")];
        apart += squares((model.params().get(slot)? - trained)?)?;
        moved += squares((slot.view(&start)? - trained)?)?;
    }
    let movement = (apart / moved).sqrt();
    assert!(movement <= TOLERANCE, "the weights' movement has relative error {movement:.2e}");
    let worst: String = worst.iter().map(|(kind, error)| format!("{kind} {error:.1e}, ")).collect();
    println!("{} on {backend}: worst errors: {worst}movement {movement:.1e}", files.name());
    Ok(())
}

#[test]
fn tiny_models_equal_transformers() -> Result<()> {
    for name in ["t5", "flan"] {
        backends().iter().try_for_each(|backend| compare(&files(name), &fixture(name), backend))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs the hub, and Python with transformers"]
fn pretrained_models_equal_transformers() -> Result<()> {
    for id in ["google-t5/t5-small", "google/flan-t5-small"] {
        let oracle = tempfile::tempdir()?;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oracle/seq2seq.py");
        ensure!(
            Command::new("python3").args([script, id]).arg(oracle.path()).status()?.success(),
            "{script} failed"
        );
        compare(&ModelFiles::open(id)?, oracle.path(), &cpu())?;
    }
    Ok(())
}
