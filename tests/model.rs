//! Properties of a backbone that no oracle shows: dropout's gradients, packing, autograd and files.

mod common;

use std::fs;

use anyhow::Result;
use candle_core::{Device, Tensor, Var};
use common::{assert_close, backends, cpu, files, fixture};
use sal_data::ModelFiles;
use sal_kernels::attention::{Bias, Buckets};
use sal_kernels::{Backend, Grads, Key};
use sal_seq2seq::{DropoutRates, Model, Noise, Source, Target, Tokens};

const CPU: Device = Device::Cpu;

fn ids(seed: u64, length: u64) -> Vec<u32> {
    (0..length).map(|place| 3 + Key::new(seed).fold(place).bits() % 150).collect()
}

/// Some of three examples, with an extra bias and dropout.
struct Case {
    inputs: Tokens,
    target: Target,
    noise: Noise,
    bias: Bias,
}

impl Case {
    fn new(examples: &[u64]) -> Result<Self> {
        let inputs = Tokens::new(examples.iter().map(|&example| ids(example, [70, 1, 23][example as usize])));
        let labels =
            Tokens::new(examples.iter().map(|&example| ids(example + 10, [3, 22, 1][example as usize])));
        let codes = inputs.ids().values().iter().map(|&id| id as i32 % 7 - 1).collect();
        let table = Var::from_tensor(&Key::new(1).normal((4, 3), 1.0, &CPU)?)?;
        Ok(Self {
            bias: Bias::within(table.into_inner(), Buckets::new([3, 2, 0, 1, 3])?, codes),
            inputs,
            target: Target::new(labels),
            noise: Noise { key: Key::new(2), examples: examples.into(), rates: DropoutRates::all(0.2) },
        })
    }

    fn source(&self, embeddings: Tensor) -> Source {
        Source { bias: Some(self.bias.clone()), ..Source::new(embeddings, self.inputs.lengths().into()) }
    }

    /// The logits, and the gradients of half their squares in the weights and in the extra table.
    fn run(&self, model: &Model) -> Result<[Tensor; 3]> {
        let mut grads = Grads::zeros(model.params())?;
        let source = self.source(model.embed(self.inputs.ids())?);
        let (logits, tape) = model.forward(&source, &self.target, Some(&self.noise))?;
        let found = model.backward(tape, &logits, &mut grads)?;
        model.embed_backward(self.inputs.ids(), &found.embeddings, &mut grads)?;
        Ok([logits, grads.flat().clone(), found.bias_table.expect("the extra table's gradient")])
    }
}

fn load(name: &str, backend: &Backend) -> Result<Model> {
    Ok(sal_t5::load(&files(name), backend)?)
}

#[test]
fn with_dropout_every_gradient_equals_a_finite_difference() -> Result<()> {
    // Flan's activation is smooth, so differences are meaningful.
    let (model, case) = (load("flan", &cpu())?, Case::new(&[0, 1, 2])?);
    let [_, gradient, d_table] = case.run(&model)?;
    let mut weights = vec![("the extra table", case.bias.table.detach(), d_table)];
    for (name, slot) in model.params().plan().slots() {
        weights.push((name, model.params().get(slot)?, slot.view(&gradient)?));
    }
    for (name, weight, gradient) in weights {
        // A step along the gradient changes the loss by the gradient's norm.
        let (start, norm) = (weight.affine(1.0, 0.0)?, gradient.sqr()?.sum_all()?.sqrt()?);
        let loss_at = |step: f64| -> Result<Tensor> {
            weight.slice_set(&(&start + (gradient.broadcast_div(&norm)? * step)?)?, 0, 0)?;
            Ok((case.run(&model)?[0].to_dtype(candle_core::DType::F64)?.sqr()?.sum_all()? * 0.5)?)
        };
        let slope = ((loss_at(2e-3)? - loss_at(-2e-3)?)? / 4e-3)?;
        loss_at(0.0)?;
        assert_close(&slope, &norm, 1e-2, name);
    }
    Ok(())
}

#[test]
fn the_reference_ops_give_the_same_step() -> Result<()> {
    for name in ["t5", "flan"] {
        let [fused, reference] = backends().map(|backend| Case::new(&[0, 1, 2])?.run(&load(name, &backend)?));
        for (got, want) in fused?.iter().zip(&reference?) {
            assert_close(got, want, 1e-4, name);
        }
    }
    Ok(())
}

#[test]
fn splitting_a_batch_changes_nothing_even_with_dropout() -> Result<()> {
    let model = load("t5", &cpu())?;
    let [whole, first, second] =
        [&[2, 0, 1][..], &[2], &[0, 1]].map(|examples| Case::new(examples)?.run(&model));
    let (whole, first, second) = (whole?, first?, second?);
    assert_close(&Tensor::cat(&[&first[0], &second[0]], 0)?, &whole[0], 1e-5, "logits");
    for part in [1, 2] {
        assert_close(&(&first[part] + &second[part])?, &whole[part], 1e-5, "gradients");
    }
    Ok(())
}

#[test]
fn targets_can_share_a_source() -> Result<()> {
    let (model, labels) = (load("t5", &cpu())?, Tokens::new([ids(3, 4), ids(4, 9), ids(5, 2), ids(6, 5)]));
    let run = |inputs: Tokens, sources: [usize; 4]| -> Result<[Tensor; 2]> {
        let mut grads = Grads::zeros(model.params())?;
        let (logits, tape) = model.forward(
            &model.source(&inputs)?,
            &Target { labels: labels.clone(), sources: sources.into() },
            None,
        )?;
        model.embed_backward(
            inputs.ids(),
            &model.backward(tape, &logits, &mut grads)?.embeddings,
            &mut grads,
        )?;
        Ok([logits, grads.flat().clone()])
    };
    let (a, b) = (ids(1, 30), ids(2, 7));
    let (shared, copied) =
        (run(Tokens::new([&a, &b]), [0, 0, 1, 0])?, run(Tokens::new([&a, &a, &b, &a]), [0, 1, 2, 3])?);
    for (got, want) in shared.iter().zip(&copied) {
        assert_close(got, want, 1e-5, "shared sources");
    }
    Ok(())
}

#[test]
fn candles_autograd_gives_the_same_gradients() -> Result<()> {
    let (model, case) = (load("t5", &cpu())?, Case::new(&[0, 1, 2])?);
    let [logits, gradient, d_table] = case.run(&model)?;
    let tracked =
        model.logits(&case.source(model.embeddings(case.inputs.ids())?), &case.target, Some(&case.noise))?;
    let loss = (tracked.sqr()?.sum_all()? * 0.5)?;
    let found = loss.backward()?;
    assert_close(&tracked, &logits, 0.0, "logits");
    assert_close(
        found.get(model.params().flat()).expect("the weights' gradient"),
        &gradient,
        1e-6,
        "weights",
    );
    assert_close(found.get(&case.bias.table).expect("the table's gradient"), &d_table, 1e-6, "table");
    assert!(loss.backward().is_err_and(|error| error.to_string().contains("already")));
    Ok(())
}

#[test]
fn a_saved_model_loads_unchanged() -> Result<()> {
    for name in ["t5", "flan"] {
        let (model, dir) = (load(name, &cpu())?, tempfile::tempdir()?);
        model.save(dir.path(), Vec::new())?;
        let again = sal_t5::load(&ModelFiles::open_dir(dir.path())?, &cpu())?;
        assert_close(&Case::new(&[0])?.run(&again)?[0], &Case::new(&[0])?.run(&model)?[0], 0.0, name);
    }
    Ok(())
}

#[test]
fn a_broken_model_is_an_error_that_says_why() -> Result<()> {
    let (config, weights) =
        (fs::read_to_string(fixture("t5/config.json"))?, fs::read(fixture("t5/model.safetensors"))?);
    for (from, to, bytes, cause) in [
        ("\"d_ff\": 24", "\"d_ff\": 1000000", weights.len(), "stored as [24, 16]"),
        ("\"d_ff\": 24", "\"d_ff\": \"wide\"", weights.len(), "d_ff"),
        ("\"num_heads\": 3", "\"num_heads\": 0", weights.len(), "num_heads 0"),
        ("\"num_layers\": 2", "\"num_layers\": 3", weights.len(), "encoder.block.2"),
        ("\"model_type\": \"t5\"", "\"model_type\": \"gpt2\"", weights.len(), "gpt2"),
        ("", "", weights.len() / 2, "model.safetensors"),
    ] {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join("config.json"), config.replace(from, to))?;
        fs::write(dir.path().join("model.safetensors"), &weights[..bytes])?;
        let error = sal_t5::load(&ModelFiles::open_dir(dir.path())?, &cpu()).expect_err(cause);
        let message = format!("{:#}", anyhow::Error::from(error));
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}

#[test]
fn a_malformed_batch_is_an_error() -> Result<()> {
    let model = load("t5", &cpu())?;
    let run = |inputs: &[&[u32]], labels: &[&[u32]]| {
        model.forward(&model.source(&Tokens::new(inputs))?, &Target::new(Tokens::new(labels)), None).map(drop)
    };
    for (result, cause) in [
        (run(&[], &[]), "at least one source"),
        (run(&[&[3], &[]], &[&[1], &[1]]), "source 1 has 0 tokens"),
        (run(&[&[3]], &[&[1], &[1]]), "names source 1"),
        (run(&[&[160]], &[&[1]]), "index 160 is outside"),
    ] {
        let message = result.expect_err(cause).to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}
