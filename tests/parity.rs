//! Backbones against transformers: logits, loss, every gradient, ten optimiser steps, and the
//! text of greedy, beam and diverse beam search.

mod common;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use common::{TINY_MODELS, assert_close, backends, cpu, files, fixture, has_no_effect, is_learned};
use sal_caption::load_backbone;
use sal_data::{ModelFiles, Tokenizer, read_json};
use sal_kernels::loss::Loss;
use sal_kernels::{Backend, Grads, Quantize};
use sal_seq2seq::search::Search;
use sal_seq2seq::{Decoding, Model, Room, Target, Tokens, generate_text};
use sal_train::{Optimizer, Parameter, Recipe};

const TOLERANCE: f64 = 1e-3;
/// Each of dozens of layers errs by about 1%. A wrong scale or cache errs by about 100%.
const INT8_TOLERANCE: f32 = 0.15;

/// See tests/oracle/seq2seq.py.
#[derive(serde::Deserialize)]
struct Expected {
    inputs: Vec<Vec<u32>>,
    labels: Vec<Vec<u32>>,
    rate: f64,
    losses: Vec<f32>,
    gradient_norms: Vec<f32>,
    lines: Vec<String>,
    searches: Vec<Searched>,
}

#[derive(serde::Deserialize)]
struct Searched {
    search: Changes,
    texts: Vec<Vec<String>>,
}

type Changes = serde_json::Map<String, serde_json::Value>;

/// The model's own options, with some changed.
fn search(model: &Model, changes: &Changes) -> Result<Search> {
    let mut options = serde_json::to_value(Search::default().with_defaults_of(model.architecture())?)?;
    changes.iter().for_each(|(option, value)| options[option] = value.clone());
    Ok(serde_json::from_value(options)?)
}

fn compare(files: &ModelFiles, oracle: &Path, backend: &Backend) -> Result<()> {
    let want: Expected = read_json(oracle.join("expected.json"))?;
    let tensors = candle_core::safetensors::load(oracle.join("expected.safetensors"), &Device::Cpu)?;
    let model = load_backbone(files, backend)?;
    let tokenizer = Tokenizer::load(files)?;
    let mapped = load_backbone(files, &backend.clone().for_inference(None)?)?;
    // On other backends the two are alike.
    let models = if mapped.params().flat().is_ok() { vec![&model] } else { vec![&model, &mapped] };
    for Searched { search: changes, texts } in &want.searches {
        for model in &models {
            let got = generate_text(model, &tokenizer, &want.lines, &search(model, changes)?, |_| ())?;
            assert_eq!(&got, texts, "{} on {backend}: {changes:?}", files.name());
        }
    }

    let learned = || model.params().plan().slots().filter(|(name, _)| is_learned(&model, name));
    assert_eq!(learned().count(), tensors.keys().filter(|name| name.starts_with("gradient.")).count());
    let start = model.params().flat()?.copy()?.detach();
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
            for (name, slot) in learned() {
                let (mut got, mut want) = (grads.get(slot)?, tensors[&format!("gradient.{name}")].clone());
                if has_no_effect(name) {
                    // Both are rounding noise, which must be small beside the queries' bias's gradient.
                    let beside = &tensors[&format!("gradient.{}", name.replace("k_proj", "q_proj"))];
                    (got, want) = ((got + beside)?, (want + beside)?);
                }
                check("gradient", name, &got, &want, TOLERANCE);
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
    for (name, slot) in learned().filter(|(name, _)| !has_no_effect(name)) {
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
    for name in TINY_MODELS {
        backends().iter().try_for_each(|backend| compare(&files(name), &fixture(name), backend))?;
    }
    Ok(())
}

#[test]
fn inputs_that_join_as_others_finish_get_transformers_texts() -> Result<()> {
    for name in TINY_MODELS {
        let (want, files): (Expected, _) = (read_json(fixture(name).join("expected.json"))?, files(name));
        let (model, tokenizer) =
            (load_backbone(&files, &cpu().for_inference(None)?)?, Tokenizer::load(&files)?);
        for Searched { search: changes, texts } in &want.searches {
            // There is room for 192 rows.
            let search = search(&model, changes)?;
            let count = 500 / search.num_beams;
            let (lines, mut done): (Vec<_>, _) = (want.lines.iter().cycle().take(count).collect(), 0);
            let got = generate_text(&model, &tokenizer, &lines, &search, |more| done += more)?;
            assert!(got.iter().eq(texts.iter().cycle().take(count)) && done == count, "{name}: {changes:?}");
        }
    }
    Ok(())
}

/// The error of int8's logits, by their norm, with each token decoded through the cache.
fn int8_error(files: &ModelFiles, oracle: &Path) -> Result<f32> {
    let want: Expected = read_json(oracle.join("expected.json"))?;
    let logits =
        &candle_core::safetensors::load(oracle.join("expected.safetensors"), &Device::Cpu)?["logits"];
    let (model, mut got) = (load_backbone(files, &cpu().for_inference(Some(Quantize::Int8))?)?, Vec::new());
    for (input, labels) in want.inputs.iter().zip(&want.labels) {
        let room = Room { inputs: 1, source_tokens: input.len(), branches: 1, steps: labels.len() };
        let mut decoding = Decoding::new(&model, room)?;
        decoding.admit(&model.source(&Tokens::new([input]))?)?;
        for &token in [model.architecture().tokens.start].iter().chain(labels).take(labels.len()) {
            got.push(decoding.step(&[token])?);
        }
    }
    let length = |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    let error = length(&(Tensor::cat(&got, 0)? - logits)?)? / length(logits)?;
    println!("{} in int8: the logits' error is {error:.1e}", files.name());
    Ok(error)
}

#[test]
fn int8_stays_near_transformers_logits() -> Result<()> {
    for name in TINY_MODELS {
        let error = int8_error(&files(name), &fixture(name))?;
        assert!(error > 1e-4 && error < INT8_TOLERANCE, "{name}: {error}");
    }
    Ok(())
}

/// Compares what transformers makes of `model` with what we make of `files`.
fn compare_live(model: impl AsRef<std::ffi::OsStr>, files: &ModelFiles) -> Result<()> {
    let (oracle, script) =
        (tempfile::tempdir()?, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oracle/seq2seq.py"));
    ensure!(
        Command::new("python3").arg(script).arg(model).arg(oracle.path()).status()?.success(),
        "{script} failed"
    );
    assert!(int8_error(files, oracle.path())? < INT8_TOLERANCE);
    compare(files, oracle.path(), &cpu())
}

#[test]
#[ignore = "needs the hub, and Python with transformers"]
fn pretrained_models_equal_transformers() -> Result<()> {
    let ids = ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-base"];
    ids.into_iter().try_for_each(|id| compare_live(id, &ModelFiles::open(id)?))
}

#[test]
#[ignore = "needs Python with transformers"]
fn transformers_gives_our_results_for_an_export() -> Result<()> {
    let (run, export, records) =
        (tempfile::tempdir()?, tempfile::tempdir()?, sal_data::nearest_word_scenes(4, 0));
    let train = Recipe { steps: 5, batch_size: 4, learning_rate: 1e-3, ..Recipe::default() };
    let sal =
        sal_vqa::Sal::pretrained(&files("flan"), sal_vqa::Settings { train, ..Default::default() }, &cpu())?;
    sal_vqa::Training::new(&sal, &records, &records)?.run(&run, |_| ())?;
    sal_seq2seq::folder::export(&ModelFiles::open_dir(&run)?, export.path())?;
    compare_live(export.path(), &ModelFiles::open_dir(&run)?)
}

/// See tests/oracle/diverse_beams.py.
fn compare_diverse_beams(from_hub: bool, backend: &Backend) -> Result<()> {
    #[derive(serde::Deserialize)]
    struct Case {
        model: String,
        search: Changes,
        inputs: Vec<Vec<u32>>,
        outputs: Vec<Vec<Vec<u32>>>,
    }
    let mut cases: Vec<Case> = read_json(fixture("diverse_beams.json"))?;
    cases.retain(|case| case.model.contains('/') == from_hub);
    assert_eq!(cases.len(), 6);
    for case in cases {
        let model = load_backbone(
            &if from_hub { ModelFiles::open(&case.model)? } else { files(&case.model) },
            backend,
        )?;
        let source = model.source(&Tokens::new(&case.inputs))?;
        let outputs = search(&model, &case.search)?.run(&model, &source, &vec![0; case.inputs.len()])?;
        assert_eq!(outputs, case.outputs, "{} on {backend}: {:?}", case.model, case.search);
    }
    Ok(())
}

#[test]
fn diverse_beams_of_tiny_models_equal_transformers() -> Result<()> {
    backends().iter().try_for_each(|backend| compare_diverse_beams(false, backend))
}

#[test]
#[ignore = "needs the hub"]
fn diverse_beams_of_pretrained_models_equal_transformers() -> Result<()> {
    compare_diverse_beams(true, &cpu())
}
