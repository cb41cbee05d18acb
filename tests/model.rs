//! Properties of a backbone that no oracle shows: dropout's gradients, packing, autograd and files.

mod common;

use std::fs;

use anyhow::Result;
use candle_core::{Device, Tensor, Var};
use common::{TINY_MODELS, assert_close, backends, cpu, files, fixture, has_no_effect, is_learned};
use sal_caption::load_backbone;
use sal_data::ModelFiles;
use sal_kernels::attention::{Bias, Buckets};
use sal_kernels::{Backend, Grads, Key};
use sal_seq2seq::search::Search;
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

    /// Fits the extra bias to the model's heads and, for PegasusX, to its globals.
    fn for_model(mut self, name: &str) -> Self {
        if !matches!(name, "t5" | "flan") {
            let globals = if name == "pegasus_x" { 3 * self.inputs.lengths().len() } else { 0 };
            let codes = self.bias.query_codes.values().iter().copied().chain(vec![-1; globals]).collect();
            let table = Key::new(1).normal((4, 2), 1.0, &CPU).expect("a table");
            self.bias = Bias::within(table, self.bias.buckets, codes);
        }
        self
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
    Ok(load_backbone(&files(name), backend)?)
}

#[test]
fn with_dropout_every_gradient_equals_a_finite_difference() -> Result<()> {
    // These have smooth activations, so differences are meaningful.
    ["flan", "pegasus", "bart"].into_iter().try_for_each(check_finite_differences)
}

fn check_finite_differences(name: &str) -> Result<()> {
    let (model, case) = (load(name, &cpu())?, Case::new(&[0, 1, 2])?.for_model(name));
    let [_, gradient, d_table] = case.run(&model)?;
    let mut weights = vec![("the extra table", case.bias.table.detach(), d_table)];
    for (name, slot) in
        model.params().plan().slots().filter(|(name, _)| is_learned(&model, name) && !has_no_effect(name))
    {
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
fn every_backend_gives_the_same_step_with_dropout() -> Result<()> {
    for name in TINY_MODELS {
        let want = Case::new(&[0, 1, 2])?.for_model(name).run(&load(name, &cpu())?)?;
        for backend in backends() {
            let got = Case::new(&[0, 1, 2])?.for_model(name).run(&load(name, &backend)?)?;
            got.iter().zip(&want).for_each(|(got, want)| _ = assert_close(got, want, 1e-4, name));
        }
    }
    Ok(())
}

#[test]
#[cfg(feature = "cuda-emulation")]
fn every_backbone_runs_in_mixed_precision() -> Result<()> {
    for name in TINY_MODELS {
        let [got, want] = [Backend::emulated_cuda(), cpu()]
            .map(|backend| Case::new(&[0, 1, 2])?.for_model(name).run(&load(name, &backend)?));
        let (got, want) = (got?, want?);
        assert_close(&got[0], &want[0], 5e-2, &format!("{name}: the logits"));
        // Rounding flips a few ReLUs, which matters at width 16. PyTorch's autocast moves the tiny
        // PegasusX's gradient by up to 1.1e-1 over eight batches.
        assert_close(&got[1], &want[1], 1e-1, &format!("{name}: the gradient"));
    }
    Ok(())
}

#[test]
fn samples_follow_the_models_distribution() -> Result<()> {
    let (model, inputs) = (load("flan", &cpu())?, Tokens::new([ids(1, 5)]));
    let logits = model
        .forward(&model.source(&inputs)?, &Target::new(Tokens::new([[1]])), None)?
        .0
        .get(0)?
        .to_vec1::<f32>()?;
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    for (temperature, top_k, top_p) in [(1.0, 0, 1.0), (3.0, 4, 1.0), (2.0, 50, 0.6)] {
        // Temperature, then the k likeliest, then the fewest of those that have a share top_p.
        let kept = order.iter().take(if top_k == 0 { usize::MAX } else { top_k });
        let mut weights: Vec<f64> = kept.map(|&token| f64::from(logits[token] / temperature).exp()).collect();
        let enough = f64::from(top_p) * weights.iter().sum::<f64>();
        while weights[..weights.len() - 1].iter().sum::<f64>() >= enough {
            weights.pop();
        }
        let search = Search {
            do_sample: true,
            temperature,
            top_k,
            top_p,
            max_new_tokens: 1,
            num_return_sequences: 200,
            ..Search::default()
        };
        let source = model.source(&Tokens::new(vec![ids(1, 5); 50]))?;
        let samples = search.run(&model, &source, &(0..50).collect::<Vec<_>>())?;
        assert_eq!(
            search.run(&model, &model.source(&inputs)?, &[7])?[0],
            samples[7],
            "a sample depends on its batch"
        );
        let samples = samples.concat();
        for (rank, &token) in order.iter().enumerate() {
            let want = weights.get(rank).map_or(0.0, |weight| weight / weights.iter().sum::<f64>());
            let got = samples.iter().filter(|sample| *sample.first().unwrap_or(&1) as usize == token).count()
                as f64
                / 1e4;
            assert!(
                (got - want).abs() <= 5.0 * (want / 1e4).sqrt() + want.min(2e-4).sqrt() / 50.0,
                "rank {rank}: {got}, not {want}"
            );
        }
    }
    Ok(())
}

#[test]
fn splitting_a_batch_changes_nothing_even_with_dropout() -> Result<()> {
    for name in TINY_MODELS {
        let model = load(name, &cpu())?;
        let [whole, first, second] =
            [&[2, 0, 1][..], &[2], &[0, 1]].map(|examples| Case::new(examples)?.for_model(name).run(&model));
        let (whole, first, second) = (whole?, first?, second?);
        assert_close(&Tensor::cat(&[&first[0], &second[0]], 0)?, &whole[0], 1e-5, name);
        for part in [1, 2] {
            assert_close(&(&first[part] + &second[part])?, &whole[part], 1e-5, name);
        }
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
        found.get(model.params().flat()?).expect("the weights' gradient"),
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
    for name in TINY_MODELS {
        let (model, dir) = (load(name, &cpu())?, tempfile::tempdir()?);
        model.save(dir.path(), Vec::new())?;
        let again = load_backbone(&ModelFiles::open_dir(dir.path())?, &cpu())?;
        let case = Case::new(&[0])?.for_model(name);
        assert_close(&case.run(&again)?[0], &case.run(&model)?[0], 0.0, name);
        assert_eq!(again.architecture().generation, model.architecture().generation);
    }
    Ok(())
}

#[test]
fn pegasus_without_stored_positions_computes_them() -> Result<()> {
    let (dir, mut weights) =
        (tempfile::tempdir()?, candle_core::safetensors::load(fixture("pegasus/model.safetensors"), &CPU)?);
    weights.retain(|name, _| !name.contains("embed_positions"));
    candle_core::safetensors::save(&weights, dir.path().join("model.safetensors"))?;
    fs::copy(fixture("pegasus/config.json"), dir.path().join("config.json"))?;
    let (computed, case) = (
        load_backbone(&ModelFiles::open_dir(dir.path())?, &cpu())?,
        Case::new(&[0, 2])?.for_model("pegasus"),
    );
    assert_close(&case.run(&computed)?[0], &case.run(&load("pegasus", &cpu())?)?[0], 1e-5, "the logits");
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
