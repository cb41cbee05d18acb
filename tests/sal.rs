//! SaL as a whole: against plain PyTorch, in every mode, and learning from position.

mod common;

use std::sync::Arc;

use anyhow::Result;
use candle_core::Device;
use common::{assert_close, backends, cpu, files, fixture};
use sal_data::{
    Features, Matrix, ModelFiles, Record, Tokenizer, Visual, Word, nearest_word_scenes, read_json, read_ocr,
    read_records,
};
use sal_kernels::verify::relative_error;
use sal_kernels::{Key, Quantize};
use sal_train::{Batch, Recipe, Task, Visit};
use sal_tss::Separation;
use sal_vqa::{AnswerLoss, Sal, Settings, Training};

/// See tests/oracle/sal.py.
fn oracle_records() -> Result<Vec<Record>> {
    type Boxed = Vec<(String, Option<[f32; 4]>)>;
    #[derive(serde::Deserialize)]
    struct Row {
        question: String,
        answers: Vec<String>,
        words: Boxed,
        objects: Boxed,
    }
    let words = |boxed: Boxed| boxed.into_iter().map(|(text, bbox)| Word { text, bbox }).collect::<Arc<_>>();
    let rows: Vec<Row> = read_json(fixture("t5/sal_records.json"))?;
    let record = |(id, row): (u64, Row)| Record {
        id: id.into(),
        image: id.into(),
        question: row.question,
        answers: row.answers,
        words: words(row.words),
        objects: words(row.objects),
        visual: Default::default(),
    };
    Ok((0..).zip(rows).map(record).collect())
}

/// The oracle's records with its features.
fn visual_records(extractor: &str) -> Result<Vec<Record>> {
    let mut records = oracle_records()?;
    for (example, record) in records.iter_mut().enumerate() {
        let features = |kind: usize, rows: usize, width: usize| {
            let value =
                |at: usize| ((7 * example + 5 * kind + 3 * (at / width) + (at % width).pow(2)) % 11) as f32;
            let values = (0..rows * width).map(|at| (value(at) - 5.0) / 4.0).collect();
            Some(Features::in_memory(Matrix { rows, width, values }, extractor))
        };
        let (ocr, objects) = (features(0, record.words.len(), 6), features(1, record.objects.len(), 5));
        record.visual = Visual { ocr, objects, patches: features(2, 2, 3) };
    }
    Ok(records)
}

/// With every input that `records` have.
fn settings_for(records: &[Record]) -> Result<Settings> {
    let mut settings = Settings::default().with_features_of(records);
    settings.fusion.patches = records[0].visual.patches.is_some();
    settings.record_inputs(records, None)?;
    Ok(settings)
}

#[test]
fn the_loss_and_every_gradient_equal_pytorchs() -> Result<()> {
    let cases = [
        (Separation::Tss, "tss.dog"),
        (Separation::Tss, "tss.red 42"),
        (Separation::Tag, "tag.red 42"),
        (Separation::Index, "index.red 42"),
    ];
    compare("t5/sal_expected.safetensors", &oracle_records()?, &cases)?;
    compare("t5/sal_visual_expected.safetensors", &visual_records("test")?, &cases[..1])
}

fn compare(expected: &str, records: &[Record], cases: &[(Separation, &str)]) -> Result<()> {
    let want = candle_core::safetensors::load(fixture(expected), &Device::Cpu)?;
    for (backend, &(separation, case)) in
        backends().iter().flat_map(|backend| cases.iter().map(move |case| (backend, case)))
    {
        let mut settings = Settings { dropout: Some(0.0), ..settings_for(records)? };
        settings.tss.separation = separation;
        let stored = want.clone().into_iter().collect();
        let sal =
            Sal::new(sal_t5::load(&files("t5"), backend)?, Tokenizer::load(&files("t5"))?, settings, stored)?;

        // The first question's answer is drawn, so try steps until it is the oracle's.
        let mut matching = None;
        for step in 0..40 {
            let mut training = Training::new(&sal, records, records)?;
            training.parameters().iter().try_for_each(|parameter| parameter.gradient.zero_set())?;
            let visits = (0..3).map(|example| Visit { example, number: example as u64 }).collect();
            let loss = training
                .accumulate(&Batch::whole(&training, Key::new(step), visits))
                .map_err(anyhow::Error::from_boxed)?;
            if relative_error(&loss, &want[&format!("{case}.loss")])? <= 1e-5 {
                matching = Some(training.parameters());
                break;
            }
        }
        let parameters = matching.unwrap_or_else(|| panic!("{case}: no step had PyTorch's loss"));
        let (backbone, own) = parameters.split_first().expect("the backbone");
        let mut gradients: Vec<_> =
            own.iter().map(|each| (each.name.as_str(), each.gradient.clone())).collect();
        for (name, slot) in sal.backbone().params().plan().slots() {
            gradients.push((name, slot.view(&backbone.gradient)?));
        }
        assert_eq!(gradients.len() + 1, want.keys().filter(|name| name.starts_with(case)).count());
        for (name, gradient) in gradients {
            assert_close(&gradient, &want[&format!("{case}.{name}")], 1e-3, &format!("{case}: {name}"));
        }
    }
    Ok(())
}

#[test]
fn a_model_reads_only_what_it_was_trained_on() -> Result<()> {
    let (records, out) = (visual_records("one")?, tempfile::tempdir()?);
    let settings = Settings {
        train: Recipe { steps: 3, batch_size: 2, ..Recipe::default() },
        ..settings_for(&records)?
    };
    Training::new(&Sal::pretrained(&files("t5"), settings, &cpu())?, &records, &records)?
        .run(&out, |_| ())?;
    let sal = Sal::load(&ModelFiles::open_dir(&out)?, None, &cpu())?;
    assert_eq!(sal.answer(&records, |_| ())?.0.len(), 3);
    let refusal =
        |records: &[Record]| format!("{:#}", anyhow::Error::from(sal.answer(records, |_| ()).unwrap_err()));
    assert!(
        refusal(&visual_records("two")?).ends_with(r#"from "two", but the model is for those from "one""#)
    );
    assert!(refusal(&oracle_records()?).contains("fusion.ocr_features is on, but image 0 has none"));
    let short = Record { words: records[0].words[..2].into(), ..records[0].clone() };
    assert!(refusal(&[short]).contains("have shape [5, 6], and the model needs [2, 6]"));

    // Trained with no boxes and no objects, it has no use for them.
    let bare = |record: &Record| Record {
        words: record.words.iter().map(|word| Word { bbox: None, ..word.clone() }).collect(),
        objects: Arc::default(),
        ..record.clone()
    };
    let (records, plain) = (oracle_records()?, oracle_records()?.iter().map(bare).collect::<Vec<_>>());
    let sal = Sal::pretrained(&files("t5"), settings_for(&plain)?, &cpu())?;
    let loss = |records: &[Record]| {
        let mut training = Training::new(&sal, records, records)?;
        let batch = Batch::whole(&training, Key::new(0), vec![Visit { example: 0, number: 0 }]);
        training.accumulate(&batch).map_err(anyhow::Error::from_boxed)
    };
    assert_close(&loss(&records)?, &loss(&plain)?, 0.0, "the loss");
    Ok(())
}

#[test]
fn rates_follow_the_recipe() -> Result<()> {
    let mut settings = Settings::default();
    settings.fusion.ocr_features = true;
    let mut records = nearest_word_scenes(1, 0);
    records[0].visual.ocr =
        Some(Features::in_memory(Matrix { rows: 10, width: 4, values: vec![0.5; 40] }, "test"));
    settings.record_inputs(&records, None)?;
    let sal = Sal::pretrained(&files("t5"), settings, &cpu())?;
    let parameters = Training::new(&sal, &records, &records)?.parameters();
    let unusual = parameters
        .iter()
        .filter(|each| each.rate_factor != 1.0)
        .map(|each| (each.name.as_str(), each.rate_factor));
    let want = [
        ("sal.fusion.ocr.feature.linear.bias", 0.1),
        ("sal.fusion.ocr.feature.linear.weight", 0.1),
        ("sal.scp.table", 100.0),
    ];
    assert_eq!(unusual.collect::<Vec<_>>(), want);
    Ok(())
}

#[test]
fn every_mode_trains_and_loads_back() -> Result<()> {
    let modes: [fn(&mut Settings); 9] = [
        |_| (),
        |settings| settings.tss.separation = Separation::None,
        |settings| settings.tss.separation = Separation::Tag,
        |settings| settings.tss.separation = Separation::Index,
        |settings| settings.tss.ocr = false,
        |settings| settings.scp.enabled = false,
        |settings| (settings.scp.enabled, settings.fusion.layout) = (false, true),
        |settings| (settings.fusion.word_projection, settings.scp.scale) = (true, 5.0),
        |settings| settings.answer.loss = AnswerLoss::CrossEntropy,
    ];
    let records = [nearest_word_scenes(5, 0), oracle_records()?].concat();
    for (index, mode) in modes.into_iter().enumerate() {
        let train = Recipe { steps: 30, batch_size: 8, learning_rate: 1e-2, ..Recipe::default() };
        let mut settings = Settings { train, ..Settings::default() };
        settings.answer.benchmark = Some(sal_metrics::Benchmark::StVqa);
        mode(&mut settings);
        let (sal, out) = (Sal::pretrained(&files("t5"), settings.clone(), &cpu())?, tempfile::tempdir()?);
        let mut losses = Vec::new();
        Training::new(&sal, &records, &records)?.run(out.path(), |event| {
            if let sal_train::Event::Step { loss, .. } = event {
                losses.push(loss);
            }
        })?;
        assert!(losses[29] < 0.8 * losses[0], "mode {index}: {losses:?}");
        let loaded = Sal::load(&ModelFiles::open_dir(out.path())?, None, &cpu())?;
        assert_eq!(loaded.settings(), &settings);
        let weights =
            |sal: &Sal| Ok::<_, anyhow::Error>(Training::new(sal, &records, &records)?.parameters());
        for (got, want) in weights(&loaded)?.iter().zip(weights(&sal)?) {
            assert_close(&got.value, &want.value, 0.0, &want.name);
        }
    }
    Ok(())
}

/// t5-small's validation accuracy after `steps` of 16 at rate 5e-4. int8 may lose half a point of it.
fn fine_tune(train: &[Record], val: &[Record], steps: u64, scp: bool) -> Result<f64> {
    let recipe = Recipe { steps, batch_size: 16, learning_rate: 5e-4, ..Recipe::default() };
    let mut settings = Settings { train: recipe, ..Settings::default() };
    settings.scp.enabled = scp;
    settings.record_inputs(train, None)?;
    let sal = Sal::pretrained(&ModelFiles::open("google-t5/t5-small")?, settings, &cpu())?;
    let (training, out) = (Training::new(&sal, train, val)?, tempfile::tempdir()?);
    let (benchmark, score) = (training.benchmark(), training.run(out.path(), |_| ())?.score);
    let small = Sal::load(&ModelFiles::open_dir(&out)?, None, &cpu().for_inference(Some(Quantize::Int8))?)?;
    let (answers, _) = small.answer(val, |_| ())?;
    let int8 =
        benchmark.score(answers.iter().zip(val).map(|(answer, record)| (&**answer, &*record.answers)))?;
    println!(
        "{steps} steps on {} questions, SCP {scp}: accuracy {score:.2}, in int8 {:.2}",
        train.len(),
        int8.accuracy
    );
    // Without SCP, generated scenes are answered by chance.
    assert!(!scp || int8.accuracy >= score - 0.5);
    Ok(score)
}

fn real(set: &str) -> Result<[Vec<Record>; 2]> {
    let dir = std::path::PathBuf::from(std::env::var("SAL_DATA")?).join(set);
    let ocr = read_ocr([dir.join("ocr.json")])?;
    Ok([read_records(dir.join("train.json"), Some(&ocr))?, read_records(dir.join("val.json"), Some(&ocr))?])
}

#[test]
#[ignore = "needs the hub"]
fn scp_finds_the_nearest_word() -> Result<()> {
    let (train, val) = (nearest_word_scenes(3200, 1), nearest_word_scenes(500, 2));
    let (with, without) = (fine_tune(&train, &val, 200, true)?, fine_tune(&train, &val, 200, false)?);
    assert!(with >= 90.0 && with - without >= 35.0, "{with} with SCP and {without} without");
    Ok(())
}

#[test]
#[ignore = "needs the hub and real data"]
fn it_learns_textvqa() -> Result<()> {
    let [train, val] = real("textvqa")?;
    assert!(fine_tune(&train, &val, 192, true)? >= 24.0);
    Ok(())
}
