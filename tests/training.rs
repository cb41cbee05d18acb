//! The trainer: passes, recomputation, ranks, resuming and logs.

mod common;

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Barrier, Mutex};

use anyhow::Result;
use candle_core::{Device, Tensor};
use common::{TINY_MODELS, assert_close, backends, cpu, files, has_no_effect};
use sal_caption::{Candidates, Captioner, InputSettings};
use sal_data::{generated_figures, nearest_word_scenes};
use sal_kernels::{Backend, Key};
use sal_train::{Batch, Engine, Event, Group, Recipe, Run, Task, Validation, Visit, read_log};
use sal_vqa::Sal;
use tempfile::tempdir;

/// Ranks that are threads.
struct Threads(usize, Arc<(Barrier, Mutex<Vec<Vec<u8>>>)>);

impl Engine for Threads {
    fn start_sum(&self, tensor: &Tensor) -> sal_train::Result<()> {
        let own: Vec<u8> =
            tensor.flatten_all()?.to_vec1::<f32>()?.into_iter().flat_map(f32::to_le_bytes).collect();
        let all = self.gather(&own)?;
        let sum = |at| all.iter().map(|bytes| f32::from_le_bytes(bytes.as_chunks().0[at])).sum::<f32>();
        let sums = Tensor::from_iter((0..tensor.elem_count()).map(sum), &Device::Cpu)?;
        Ok(tensor.flatten_all()?.slice_set(&sums, 0, 0)?)
    }

    fn gather(&self, bytes: &[u8]) -> sal_train::Result<Vec<Vec<u8>>> {
        let (barrier, table) = &*self.1;
        table.lock().unwrap()[self.0] = bytes.into();
        barrier.wait();
        let all = table.lock().unwrap().clone();
        barrier.wait();
        Ok(all)
    }
}

fn on_ranks<T: Send>(ranks: usize, work: impl Fn(Group) -> T + Sync) -> Vec<T> {
    let shared = Arc::new((Barrier::new(ranks), Mutex::new(vec![Vec::new(); ranks])));
    std::thread::scope(|scope| {
        let start = |rank| {
            let (group, work) = (Group::new(rank, ranks, Threads(rank, shared.clone())).unwrap(), &work);
            // A rank that waits for the others must not hold a thread that they need.
            let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
            scope.spawn(move || pool.install(|| work(group)))
        };
        (0..ranks).map(start).collect::<Vec<_>>().into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

fn recipe() -> Recipe {
    Recipe {
        steps: 20,
        batch_size: 7,
        learning_rate: 3e-3,
        validate_every: 6,
        checkpoint_every: 4,
        ..Recipe::default()
    }
}

/// Trains the tiny T5 as SaL, with dropout. A run stops soon after step `stop_after`.
fn train(train: Recipe, run: Run, stop_after: u64) -> Result<Validation> {
    let sal = Sal::pretrained(&files("t5"), sal_vqa::Settings { train, ..Default::default() }, &cpu())?;
    let (records, stop) = (nearest_word_scenes(11, 0), run.stop.clone());
    let report = |event: Event| stop.store(event.step() >= stop_after, Ordering::Relaxed);
    Ok(sal_vqa::Training::new(&sal, &records, &records)?.run(run, report)?)
}

fn resuming(out: &Path) -> Run {
    Run { resume: true, ..out.into() }
}

fn assert_same_run(got: &Path, want: &Path, tolerance: f64) -> Result<()> {
    for file in
        ["model.safetensors", "checkpoint-20/model.safetensors", "checkpoint-20/optimizer.safetensors"]
    {
        let load = |run: &Path| candle_core::safetensors::load(run.join(file), &Device::Cpu);
        let got = load(got)?;
        for (name, want) in load(want)? {
            assert_close(&got[&name], &want, tolerance, &format!("{file}: {name}"));
        }
    }
    let figures = |event| match event {
        Event::Step { step, loss, .. } => (step, loss),
        Event::Validated { validation, .. } => (validation.step, validation.score),
        other => panic!("{other:?} is in the log"),
    };
    let (got, want) = (read_log(got)?, read_log(want)?);
    assert_eq!((got.len(), want.len()), (24, 24));
    for (got, want) in got.into_iter().map(figures).zip(want.into_iter().map(figures)) {
        assert!(got.0 == want.0 && (got.1 - want.1).abs() <= tolerance * want.1, "{got:?} is not {want:?}");
    }
    Ok(())
}

/// The loss and gradient of a BRIO step with dropout, in passes of `each` figures.
fn brio_gradient(
    model: &str,
    backend: &Backend,
    recompute: bool,
    each: usize,
) -> Result<(Tensor, Tensor, Captioner)> {
    let input = InputSettings { ocr_tokens: 10, mention_tokens: 16, paragraph_tokens: 30 };
    let captioner = Captioner::load(&files(model), backend, |mut settings| {
        settings.train.recompute = recompute;
        anyhow::Ok(sal_caption::Settings { input, caption_tokens: 30, ..settings })
    })?;
    let mut figures = generated_figures(3, 0);
    for (figure, caption) in figures.iter_mut().zip(["red boat on sea", "sun star", "blue sky moon and tree"])
    {
        figure.caption = Some(caption.into());
    }
    let texts = ["red boat", "blue sky moon", "cat"].map(String::from).to_vec();
    let candidates: Vec<_> = figures
        .iter()
        .map(|figure| Candidates { image_id: figure.id.clone(), candidates: texts.clone() })
        .collect();
    let mut training = sal_caption::Training::brio(&captioner, &figures, &candidates, &figures)?;
    let visits = (0..3).map(|example| Visit { example, number: example as u64 }).collect();
    let (step, mut losses) = (Batch::whole(&training, Key::new(0), visits), Vec::new());
    for visits in step.visits.chunks(each) {
        let pass = Batch { visits: visits.into(), ..step.clone() };
        losses.push(training.accumulate(&pass).map_err(anyhow::Error::from_boxed)?);
    }
    Ok((Tensor::stack(&losses, 0)?.sum_all()?, training.parameters()[0].gradient.clone(), captioner))
}

#[test]
fn accumulation_and_recomputation_give_the_plain_steps_gradients() -> Result<()> {
    for (model, backend) in
        TINY_MODELS.iter().flat_map(|model| backends().into_iter().take(2).map(move |it| (model, it)))
    {
        let (loss, gradient, captioner) = brio_gradient(model, &backend, false, 3)?;
        for (recompute, each, tolerance) in [(true, 3, 0.0), (false, 1, 1e-4), (true, 2, 1e-4)] {
            let (got_loss, got, _) = brio_gradient(model, &backend, recompute, each)?;
            assert_close(&got_loss, &loss, tolerance, "the loss");
            for (name, slot) in
                captioner.model().params().plan().slots().filter(|(name, _)| !has_no_effect(name))
            {
                assert_close(
                    &slot.view(&got)?,
                    &slot.view(&gradient)?,
                    tolerance,
                    &format!("{model}: {name}"),
                );
            }
        }
    }
    Ok(())
}

#[test]
fn passes_and_ranks_change_only_rounding() -> Result<()> {
    let (plain, passes, shared) = (tempdir()?, tempdir()?, tempdir()?);
    let best = train(recipe(), plain.path().into(), u64::MAX)?;
    let small = Recipe { tokens_per_pass: 100, recompute: true, ..recipe() };
    train(small.clone(), passes.path().into(), u64::MAX)?;
    assert_same_run(passes.path(), plain.path(), 1e-4)?;

    // Only rank 0 is asked to stop. It goes on alone, and then with another number of ranks.
    let on = |ranks, stop_after| {
        on_ranks(ranks, |group| train(small.clone(), Run { group, ..resuming(shared.path()) }, stop_after))
    };
    for stopped in on(3, 4) {
        assert!(stopped.unwrap_err().to_string().starts_with("stopped, with step 5 saved"));
    }
    assert!(train(recipe(), resuming(shared.path()), 13).is_err());
    for result in on(2, u64::MAX) {
        assert_eq!(result?, best);
    }
    assert_same_run(shared.path(), plain.path(), 1e-4)
}

#[test]
fn ranks_with_different_settings_are_refused() -> Result<()> {
    let out = tempdir()?;
    let results = on_ranks(2, |group| {
        train(Recipe { seed: group.rank() as u64, ..recipe() }, Run { group, ..out.path().into() }, u64::MAX)
    });
    for result in results {
        assert!(result.unwrap_err().to_string().contains("to rank 1, train.seed was 0 and is now 1"));
    }
    Ok(())
}

#[test]
fn a_run_stopped_at_any_step_ends_with_the_same_bits() -> Result<()> {
    let (plain, broken) = (tempdir()?, tempdir()?);
    let best = train(recipe(), plain.path().into(), u64::MAX)?;
    // Steps 6, 12, 18 and 20 are stopped before their validations.
    for step in 1..=20 {
        assert!(train(recipe(), resuming(broken.path()), step).is_err(), "step {step}");
    }
    for _finished_or_not in 0..2 {
        assert_eq!(train(recipe(), resuming(broken.path()), u64::MAX)?, best);
        assert_same_run(broken.path(), plain.path(), 0.0)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs Python with tensorboard"]
fn tensorboard_reads_each_step_once() -> Result<()> {
    let out = tempdir()?;
    assert!(train(recipe(), out.path().into(), 10).is_err());
    std::fs::remove_dir_all(out.path().join("checkpoint-11"))?;
    train(recipe(), resuming(out.path()), u64::MAX)?;

    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oracle/events.py");
    let output = std::process::Command::new("python3").arg(script).arg(out.path()).output()?;
    assert!(output.status.success(), "{output:?}");
    let mut want: HashMap<String, Vec<(u64, f32)>> = HashMap::new();
    for event in read_log(out.path())? {
        let mut expect =
            |tag: &str, value: f64| want.entry(tag.into()).or_default().push((event.step(), value as f32));
        match event {
            Event::Step { loss, rate, gradient_norm, tokens_per_second, .. } => {
                expect("train/loss", loss);
                expect("train/learning_rate", rate);
                expect("train/gradient_norm", gradient_norm);
                expect("train/tokens_per_second", tokens_per_second);
            }
            Event::Validated { validation, .. } => expect("validation/score", validation.score),
            other => panic!("{other:?} is in the log"),
        }
    }
    assert!(want["train/loss"].iter().map(|(step, _)| *step).eq(1..=20));
    assert_eq!(serde_json::from_slice::<HashMap<String, Vec<(u64, f32)>>>(&output.stdout)?, want);
    Ok(())
}
