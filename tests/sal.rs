//! SaL as a whole: against plain PyTorch, in every mode, and learning from position.

mod common;

use std::sync::Arc;

use anyhow::Result;
use candle_core::Device;
use common::{assert_close, backends, cpu, files, fixture};
use sal_data::{ModelFiles, Record, Tokenizer, Word, nearest_word_scenes, read_json, read_ocr, read_records};
use sal_kernels::Key;
use sal_kernels::verify::relative_error;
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

#[test]
fn the_loss_and_every_gradient_equal_pytorchs() -> Result<()> {
    let want = candle_core::safetensors::load(fixture("t5/sal_expected.safetensors"), &Device::Cpu)?;
    let records = oracle_records()?;
    let cases = [
        (Separation::Tss, "tss.dog"),
        (Separation::Tss, "tss.red 42"),
        (Separation::Tag, "tag.red 42"),
        (Separation::Index, "index.red 42"),
    ];
    for (backend, (separation, case)) in
        backends().iter().flat_map(|backend| cases.map(|case| (backend, case)))
    {
        let mut settings = Settings { dropout: Some(0.0), ..Settings::default() };
        settings.tss.separation = separation;
        let stored = want.clone().into_iter().collect();
        let sal =
            Sal::new(sal_t5::load(&files("t5"), backend)?, Tokenizer::load(&files("t5"))?, settings, stored)?;

        // The first question's answer is drawn, so try steps until it is the oracle's.
        let mut matching = None;
        for step in 0..40 {
            let mut training = Training::new(&sal, &records, &records)?;
            training.parameters().iter().try_for_each(|parameter| parameter.gradient.zero_set())?;
            let visits = (0..3).map(|example| Visit { example, number: example as u64 }).collect();
            let loss = training
                .accumulate(&Batch { key: Key::new(step), visits })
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
fn rates_follow_the_recipe() -> Result<()> {
    let mut settings = Settings::default();
    settings.fusion.ocr_features = true;
    let (sal, records) = (Sal::pretrained(&files("t5"), settings, &cpu())?, nearest_word_scenes(1, 0));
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

/// t5-small's validation accuracy after `steps` of 16 at rate 5e-4.
fn fine_tune(train: &[Record], val: &[Record], steps: u64, scp: bool) -> Result<f64> {
    let recipe = Recipe { steps, batch_size: 16, learning_rate: 5e-4, ..Recipe::default() };
    let mut settings = Settings { train: recipe, ..Settings::default() };
    settings.scp.enabled = scp;
    let sal = Sal::pretrained(&ModelFiles::open("google-t5/t5-small")?, settings, &cpu())?;
    let score = Training::new(&sal, train, val)?.run(tempfile::tempdir()?.path(), |_| ())?.score;
    println!("{steps} steps on {} questions, SCP {scp}: accuracy {score:.2}", train.len());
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

#[test]
#[ignore = "needs the hub and real data"]
fn it_learns_forms() -> Result<()> {
    let [train, val] = real("forms")?;
    assert!(fine_tune(&train, &val, 132, true)? >= 67.0);
    Ok(())
}
