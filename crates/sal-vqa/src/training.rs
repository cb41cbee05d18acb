//! SaL as a task for the trainer.

use std::path::Path;

use candle_core::Tensor;
use rayon::prelude::*;
use sal_data::Record;
use sal_kernels::loss::{Loss, Targets};
use sal_kernels::{Grads, Key};
use sal_metrics::Benchmark;
use sal_seq2seq::{DropoutRates, Noise, Target, Tokens};
use sal_train::{Batch, Event, Identity, Parameter, Run, Size, Task, TaskError, Validation, Visit};

use crate::answers::Answers;
use crate::inputs::Kind;
use crate::prefetch::Prefetcher;
use crate::{Result, Sal, Summary, VqaError};

/// Features can take terabytes, so a run is held to those of this many questions, evenly spaced.
const CHECKED_FEATURES: usize = 16;

/// A model with its tokenised training and validation questions.
pub struct Training<'a> {
    sal: &'a Sal,
    grads: Grads,
    train: (&'a [Record], Prefetcher),
    answers: Vec<Answers>,
    benchmark: Benchmark,
    validation: (&'a [Record], Prefetcher),
}

impl<'a> Training<'a> {
    /// Tokenises both sets. Every question needs answers.
    pub fn new(sal: &'a Sal, train: &'a [Record], validation: &'a [Record]) -> Result<Self> {
        for (what, records) in [("training", train), ("validation", validation)] {
            if records.is_empty() {
                return Err(VqaError::NoQuestions(what));
            }
        }
        if let Some(record) = validation.iter().find(|record| record.answers.is_empty()) {
            return Err(VqaError::question(&record.id, "it has no answers to validate with"));
        }
        let counts = || validation.iter().map(|record| record.answers.len());
        let benchmark = sal.settings().answer.benchmark.unwrap_or(Benchmark::suiting(counts()));
        if let Some(lone) = benchmark.unscorable(counts()) {
            let problem =
                "it has one answer, and TextVQA's accuracy needs several; set answer.benchmark=stvqa";
            return Err(VqaError::question(&validation[lone].id, problem));
        }
        let end = sal.backbone().architecture().tokens.end;
        let answers =
            train.par_iter().map(|record| Answers::new(record, sal.tokenizer(), sal.settings(), end));
        Ok(Self {
            sal,
            grads: Grads::zeros(sal.backbone().params())?,
            train: (train, sal.examples(train)?),
            answers: answers.collect::<Result<_>>()?,
            benchmark,
            validation: (validation, sal.examples(validation)?),
        })
    }

    /// What the training and the validation questions became.
    pub fn summaries(&self) -> [Summary; 2] {
        [&self.train, &self.validation].map(|(_, set)| Summary::of(&set.examples))
    }

    /// Whose accuracy, from 0 to 100, is the validation score.
    pub fn benchmark(&self) -> Benchmark {
        self.benchmark
    }

    /// Trains by the model's recipe. The run's folder gets the best model, checkpoints and logs. The
    /// model in memory ends with the last step's weights.
    pub fn run(mut self, run: impl Into<Run>, report: impl FnMut(Event)) -> Result<Validation> {
        let sal = self.sal;
        Ok(sal_train::train(&mut self, &sal.settings().train, sal.backbone().backend(), run, report)?)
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
                answer_key(batch.key, *visit),
                settings.answer.loss,
                &mut targets,
            )
        };
        let target = Target::new(Tokens::new(batch.visits.iter().map(draw)));
        let (examples, visual) = self.train.1.take(&batch.examples())?;

        let input = self.sal.input(&examples, visual, Some(&noise))?;
        let (logits, tape) = model.forward(&input.source, &target, Some(&noise))?;
        let (loss, d_logits) = Loss::from(settings.answer.loss).part_of_mean(
            model.backend(),
            &logits,
            &targets,
            batch.step.labels,
        )?;
        drop(logits);
        let found = model.backward(tape, &d_logits, &mut self.grads)?;
        self.sal.input_backward(input, found, &mut self.grads)?;
        Ok(loss)
    }
}

fn answer_key(step: Key, visit: Visit) -> Key {
    step.named("answer").fold(visit.number)
}

impl Task for Training<'_> {
    fn examples(&self) -> usize {
        self.answers.len()
    }

    fn parameters(&self) -> Vec<Parameter> {
        [
            vec![Parameter::flat("backbone", self.sal.backbone().params(), &self.grads)],
            self.sal.own_parameters(),
        ]
        .concat()
    }

    fn size(&self, key: Key, visit: Visit) -> Size {
        let labels = self.answers[visit.example].pick(answer_key(key, visit)).len();
        Size { examples: 1, tokens: self.train.1.examples[visit.example].sequence.len() + labels, labels }
    }

    fn prefetch(&mut self, batch: &Batch) {
        self.train.1.start(&batch.examples());
    }

    fn accumulate(&mut self, batch: &Batch) -> std::result::Result<Tensor, TaskError> {
        Ok(self.sal.backbone().backend().run(|| self.step(batch))?)
    }

    fn validation_examples(&self) -> usize {
        self.validation.0.len()
    }

    fn predict(&mut self, examples: &[usize]) -> std::result::Result<Vec<String>, TaskError> {
        Ok(self.sal.answer_examples(&mut self.validation.1, examples, &mut |_| ())?)
    }

    fn score(&self, answers: &[String]) -> std::result::Result<Option<f64>, TaskError> {
        let pairs = answers
            .iter()
            .zip(self.validation.0)
            .map(|(answer, record)| (answer.as_str(), &record.answers[..]));
        Ok(Some(self.benchmark().score(pairs)?.accuracy))
    }

    fn identity(&self) -> std::result::Result<Identity, TaskError> {
        let (settings, config) = (self.sal.settings(), &self.sal.backbone().architecture().config);
        let mut identity =
            Identity::default().with_settings("", settings)?.with_settings("backbone", config)?;
        for (name, (records, set)) in [("training", &self.train), ("validation", &self.validation)] {
            let examples = records.iter().zip(set.examples.iter());
            let seen = examples.map(|(record, it)| (&it.sequence.ids, it.region_boxes(), &record.answers));
            identity = identity.with_data(&format!("{name} data"), seen)?;
            let mut sample = Vec::new();
            for kind in Kind::ALL.into_iter().filter(|kind| kind.width(settings).is_some()) {
                let spaced = records.iter().step_by(records.len().div_ceil(CHECKED_FEATURES));
                for features in spaced.filter_map(|record| kind.of(record)) {
                    sample.push(features.read()?.values);
                }
            }
            identity = identity.with_data(&format!("{name} features"), sample)?;
        }
        Ok(identity)
    }

    fn describe(&self, dir: &Path) -> std::result::Result<(), TaskError> {
        Ok(self.sal.describe(dir)?)
    }
}
