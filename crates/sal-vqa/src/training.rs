//! SaL as a task for the trainer.

use std::path::{Path, PathBuf};

use candle_core::Tensor;
use rayon::prelude::*;
use sal_data::Record;
use sal_kernels::Grads;
use sal_kernels::loss::{Loss, Targets};
use sal_metrics::Benchmark;
use sal_seq2seq::{DropoutRates, Noise, Target, Tokens, folder};
use sal_train::{Batch, Event, Parameter, Task, TaskError, Validation, Visit};

use crate::answers::Answers;
use crate::example::Example;
use crate::{Result, Sal, Summary, VqaError};

/// A model with its tokenised training and validation questions.
pub struct Training<'a> {
    sal: &'a Sal,
    grads: Grads,
    examples: Vec<Example>,
    answers: Vec<Answers>,
    validation: (&'a [Record], Vec<Example>),
    out: Option<PathBuf>,
}

impl<'a> Training<'a> {
    /// Tokenises both sets. Every question needs answers.
    pub fn new(sal: &'a Sal, train: &[Record], validation: &'a [Record]) -> Result<Self> {
        for (what, records) in [("training", train), ("validation", validation)] {
            if records.is_empty() {
                return Err(VqaError::NoQuestions(what));
            }
        }
        if let Some(record) = validation.iter().find(|record| record.answers.is_empty()) {
            return Err(VqaError::question(&record.id, "it has no answers to validate with"));
        }
        let end = sal.backbone().architecture().tokens.end;
        let answers =
            train.par_iter().map(|record| Answers::new(record, sal.tokenizer(), sal.settings(), end));
        Ok(Self {
            sal,
            grads: Grads::zeros(sal.backbone().params())?,
            examples: sal.examples(train)?,
            answers: answers.collect::<Result<_>>()?,
            validation: (validation, sal.examples(validation)?),
            out: None,
        })
    }

    /// What the training and the validation questions became.
    pub fn summaries(&self) -> [Summary; 2] {
        [Summary::of(&self.examples), Summary::of(&self.validation.1)]
    }

    /// Whose accuracy, from 0 to 100, is the validation score.
    pub fn benchmark(&self) -> Benchmark {
        let records = self.validation.0;
        let panels = records.iter().filter(|record| record.answers.len() >= 10).count();
        let usual = if 2 * panels > records.len() { Benchmark::TextVqa } else { Benchmark::StVqa };
        self.sal.settings().answer.benchmark.unwrap_or(usual)
    }

    /// Trains by the model's recipe, and keeps the best model in `out`, which must be new or empty.
    /// The model in memory ends with the last step's weights.
    pub fn run(mut self, out: &Path, report: impl FnMut(Event)) -> Result<Validation> {
        folder::claim(out)?;
        self.out = Some(out.into());
        let sal = self.sal;
        Ok(sal_train::train(&mut self, &sal.settings().train, sal.backbone().backend(), report)?)
    }

    fn step(&mut self, batch: &Batch) -> Result<Tensor> {
        let (model, settings) = (self.sal.backbone(), self.sal.settings());
        let noise = Noise {
            key: batch.key,
            examples: batch.visits.iter().map(|visit| visit.number).collect(),
            rates: settings.dropout.map_or(model.architecture().dropout, DropoutRates::all),
        };
        let mut targets = Targets::default();
        let draw = |visit: &Visit| {
            self.answers[visit.example].draw(
                batch.key.named("answer").fold(visit.number),
                settings.answer.loss,
                &mut targets,
            )
        };
        let target = Target::new(Tokens::new(batch.visits.iter().map(draw)));
        let examples: Vec<&Example> =
            batch.visits.iter().map(|visit| &self.examples[visit.example]).collect();

        let input = self.sal.input(&examples, Some(&noise))?;
        let (logits, tape) = model.forward(&input.source, &target, Some(&noise))?;
        let (loss, d_logits) = Loss::from(settings.answer.loss).mean(model.backend(), &logits, &targets)?;
        drop(logits);
        let found = model.backward(tape, &d_logits, &mut self.grads)?;
        self.sal.input_backward(input, found, &mut self.grads)?;
        Ok(loss)
    }
}

impl Task for Training<'_> {
    fn examples(&self) -> usize {
        self.examples.len()
    }

    fn parameters(&self) -> Vec<Parameter> {
        [
            vec![Parameter::flat("backbone", self.sal.backbone().params(), &self.grads)],
            self.sal.own_parameters(),
        ]
        .concat()
    }

    fn accumulate(&mut self, batch: &Batch) -> std::result::Result<Tensor, TaskError> {
        Ok(self.sal.backbone().backend().run(|| self.step(batch))?)
    }

    fn validate(&mut self) -> std::result::Result<Option<f64>, TaskError> {
        let (records, examples) = &self.validation;
        let answers = self.sal.answer_examples(examples, &mut |_| ())?;
        let pairs =
            answers.iter().zip(*records).map(|(answer, record)| (answer.as_str(), &record.answers[..]));
        Ok(Some(self.benchmark().score(pairs)?.accuracy))
    }

    fn save(&mut self) -> std::result::Result<(), TaskError> {
        Ok(self.out.iter().try_for_each(|out| self.sal.save(out))?)
    }
}
