//! The captioner as a whole: its input, and a BRIO step against plain PyTorch.

mod common;

use anyhow::Result;
use candle_core::Device;
use common::{assert_close, backends, cpu, files, fixture, has_no_effect, is_learned};
use sal_caption::{Candidates, Captioner, InputSettings, Settings, Training};
use sal_data::{Figure, Tokenizer};
use sal_kernels::Key;
use sal_train::{Batch, Task, Visit};

fn figure(id: u64, [ocr, mention, paragraph, caption]: [&str; 4]) -> Figure {
    let list = |text: &str| Some(text.to_owned()).into_iter().filter(|text| !text.is_empty()).collect();
    let (ocr, mentions, paragraphs) = (list(ocr), list(mention), list(paragraph));
    Figure {
        id: id.into(),
        caption: Some(caption.into()),
        ocr,
        mentions,
        paragraphs,
        figure_type: None,
        file_name: None,
    }
}

#[test]
fn a_long_part_never_evicts_another() -> Result<()> {
    let input = InputSettings { ocr_tokens: 7, mention_tokens: 12, paragraph_tokens: 13 };
    let captioner =
        Captioner::load(&files("t5"), &cpu(), |settings| anyhow::Ok(Settings { input, ..settings }))?;
    let (inputs, summary) =
        captioner.inputs(&[figure(1, [&"sea ".repeat(900), "cat", &"sun ".repeat(900), "x"])])?;
    assert_eq!(
        Tokenizer::load(&files("t5"))?.decode(&inputs[0])?,
        "ocr: sea sea mentions: cat paragraph: sun sun"
    );
    assert_eq!(summary.cut, [1, 0, 1]);
    Ok(())
}

/// See tests/oracle/brio_step.py. Here the candidates are in no order, and some are repeated.
#[test]
fn a_brio_step_equals_pytorchs() -> Result<()> {
    let want = candle_core::safetensors::load(fixture("bart/brio_expected.safetensors"), &Device::Cpu)?;
    let examples: [([&str; 4], &[&str]); 3] = [
        (
            ["sea", "red boat", "", "red boat on sea"],
            &["cat dog", "red boat on sky", "red boat on sea", "cat dog", "red boat"],
        ),
        (["", "", "sun", "sun star"], &["tree", "tree", "milk"]),
        (["", "blue sky", "", "blue sky moon"], &["moon", "blue sky"]),
    ];
    let figures: Vec<Figure> = (0..).zip(examples).map(|(id, (parts, _))| figure(id, parts)).collect();
    let texts = |(id, (_, texts)): (u64, (_, &[&str]))| Candidates {
        image_id: id.into(),
        candidates: texts.iter().map(|&text| text.into()).collect(),
    };
    let candidates: Vec<Candidates> = (0..).zip(examples).map(texts).collect();
    for backend in backends() {
        let captioner = Captioner::load(&files("bart"), &backend, |settings| {
            anyhow::Ok(Settings { dropout: Some(0.0), ..settings })
        })?;
        let mut training = Training::brio(&captioner, &figures, &candidates, &figures)?;
        let visits = (0..3).map(|example| Visit { example, number: example as u64 }).collect();
        let loss = training
            .accumulate(&Batch::whole(&training, Key::new(0), visits))
            .map_err(anyhow::Error::from_boxed)?;
        assert_close(&loss, &want["loss"], 1e-5, "the loss");
        let slots = captioner.model().params().plan().slots();
        for (name, slot) in
            slots.filter(|(name, _)| is_learned(captioner.model(), name) && !has_no_effect(name))
        {
            assert_close(&slot.view(&training.parameters()[0].gradient)?, &want[name], 1e-3, name);
        }
    }
    Ok(())
}
