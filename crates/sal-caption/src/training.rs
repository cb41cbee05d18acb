//! Fine-tuning and BRIO as a task for the trainer.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{Tensor, Var};
use rayon::prelude::*;
use sal_brio::{Brio, Ranking};
use sal_data::{Figure, Id};
use sal_kernels::loss::{Loss, Targets};
use sal_kernels::{Grads, Key};
use sal_seq2seq::{DropoutRates, Noise, Target, Tokens};
use sal_train::{Batch, Event, Identity, Parameter, Run, Size, Task, TaskError, Validation, Visit};

use crate::{Candidates, CaptionError, Captioner, Result, Summary};

/// A captioner with its tokenised training and validation figures.
pub struct Training {
    captioner: Captioner,
    grads: Grads,
    inputs: Vec<Vec<u32>>,
    labels: Vec<Vec<u32>>,
    /// For BRIO, each example's distinct candidates and their order.
    candidates: Option<Vec<(Vec<Vec<u32>>, Ranking)>>,
    validation: (Vec<Vec<u32>>, Vec<String>),
    summaries: [Summary; 2],
}

fn references<'a>(what: &'static str, figures: &'a [Figure]) -> Result<Vec<&'a str>> {
    if figures.is_empty() {
        return Err(CaptionError::NoFigures(what));
    }
    let missing = |id: &Id| CaptionError::Figure { id: id.clone(), problem: "has no caption" };
    figures.iter().map(|figure| figure.caption.as_deref().ok_or_else(|| missing(&figure.id))).collect()
}

/// Whether a caption says nothing: it has no word but a label's, such as "Figure 3a".
fn is_bare(caption: &str) -> bool {
    const LABELS: [&str; 7] = ["fig", "figs", "figure", "figures", "table", "tab", "supplement"];
    let is_word = |word: &str| {
        word.chars().count() > 1 && !LABELS.contains(&word) && !word.chars().all(|c| "ivx".contains(c))
    };
    !caption.to_lowercase().split(|c: char| !c.is_alphabetic()).any(is_word)
}

impl Training {
    /// For fine-tuning with cross-entropy. Every figure needs a caption.
    pub fn new(captioner: &Captioner, train: &[Figure], validation: &[Figure]) -> Result<Self> {
        let (captions, expected) = (references("training", train)?, references("validation", validation)?);
        let label = |caption: &&str| captioner.encoder.caption(caption, captioner.settings().caption_tokens);
        let ((inputs, first), (held_out, second)) = (captioner.inputs(train)?, captioner.inputs(validation)?);
        Ok(Self {
            captioner: captioner.clone(),
            grads: Grads::zeros(captioner.model().params())?,
            inputs,
            labels: captions.par_iter().map(label).collect::<Result<_>>()?,
            candidates: None,
            validation: (held_out, expected.into_iter().map(str::to_owned).collect()),
            summaries: [first, second],
        })
    }

    /// For BRIO. Every training figure needs an entry in `candidates`, which are ranked by normalised
    /// ROUGE-2 against its caption.
    pub fn brio(
        captioner: &Captioner,
        train: &[Figure],
        candidates: &[Candidates],
        validation: &[Figure],
    ) -> Result<Self> {
        let mut by_id = HashMap::new();
        if let Some(again) =
            candidates.iter().find(|each| by_id.insert(&each.image_id, &each.candidates).is_some())
        {
            return Err(CaptionError::Figure {
                id: again.image_id.clone(),
                problem: "has more than one list of candidates",
            });
        }
        let settings = captioner.settings();
        let rank = |(figure, reference): (&Figure, &str)| {
            let missing = || CaptionError::Figure { id: figure.id.clone(), problem: "has no candidates" };
            let (mut distinct, mut qualities) = (Vec::new(), Vec::new());
            for text in by_id.get(&figure.id).filter(|texts| !texts.is_empty()).ok_or_else(missing)?.iter() {
                let ids = captioner.encoder.caption(text, settings.caption_tokens)?;
                if !distinct.contains(&ids) {
                    distinct.push(ids);
                    qualities.push(settings.length_floor.score(text, reference));
                }
            }
            Ok((distinct, Ranking::new(&qualities)?))
        };
        let ranked = train.par_iter().zip(references("training", train)?).map(rank).collect::<Result<_>>()?;
        Ok(Self { candidates: Some(ranked), ..Self::new(captioner, train, validation)? })
    }

    /// What the training and the validation figures became.
    pub fn summaries(&self) -> [Summary; 2] {
        self.summaries
    }

    /// What the validation score is.
    pub fn measure(&self) -> &'static str {
        if self.candidates.is_some() { "normalised ROUGE-2 with its length floor" } else { "ROUGE-2 x 100" }
    }

    /// Trains by the captioner's recipe. The run's folder gets the best model, checkpoints and logs. A
    /// model whose captions have collapsed is never the best. The model in memory ends with the last
    /// step's weights.
    pub fn run(mut self, run: impl Into<Run>, report: impl FnMut(Event)) -> Result<Validation> {
        let captioner = self.captioner.clone();
        Ok(sal_train::train(
            &mut self,
            &captioner.settings().train,
            captioner.model().backend(),
            run,
            report,
        )?)
    }

    fn step(&mut self, batch: &Batch) -> Result<Tensor> {
        let (model, settings) = (self.captioner.model(), self.captioner.settings());
        let rates = settings.dropout.map_or(model.architecture().dropout, DropoutRates::all);
        let noise = Noise {
            key: batch.key,
            examples: batch.visits.iter().map(|visit| visit.number).collect(),
            rates,
        };
        let examples = || batch.visits.iter().map(|visit| visit.example);
        let inputs = Tokens::new(examples().map(|example| &self.inputs[example]));

        // The references come first, and then the candidates of each example that has a pair to rank.
        // All of an example's targets share its encoder pass and its cross-attention keys.
        let mut labels: Vec<(usize, &Vec<u32>)> =
            examples().map(|example| &self.labels[example]).enumerate().collect();
        let mut rankings = Vec::new();
        for (source, (candidates, ranking)) in
            self.candidates.iter().flat_map(|all| examples().map(|example| &all[example]).enumerate())
        {
            labels.extend(
                candidates.iter().filter(|_| ranking.pairs() > 0).map(|candidate| (source, candidate)),
            );
            rankings.push(if ranking.pairs() > 0 { ranking.clone() } else { Ranking::new(&[])? });
        }
        let (sources, labels): (Vec<usize>, Vec<&Vec<u32>>) = labels.into_iter().unzip();
        let target = Target { labels: Tokens::new(labels), sources };

        let (logits, tape) = model.forward(&model.source(&inputs)?, &target, Some(&noise))?;
        let (loss, d_logits) = match self.candidates {
            Some(_) => self.brio_loss(&logits, &target.labels, &rankings, batch.step)?,
            None => self.cross_entropy().part_of_mean(
                model.backend(),
                &logits,
                &target.one_hot(),
                batch.step.labels,
            )?,
        };
        drop(logits);
        let found = model.backward(tape, &d_logits, &mut self.grads)?;
        model.embed_backward(inputs.ids(), &found.embeddings, &mut self.grads)?;
        Ok(loss)
    }

    fn cross_entropy(&self) -> Loss {
        Loss::CrossEntropy { smoothing: self.captioner.settings().label_smoothing }
    }

    /// This pass's part of the paper's equation 4 for a whole `step`, and its gradient in the logits. The
    /// loss heads give each token's loss, and candle differentiates the small sum over those.
    fn brio_loss(
        &self,
        logits: &Tensor,
        labels: &Tokens,
        rankings: &[Ranking],
        step: Size,
    ) -> Result<(Tensor, Tensor)> {
        let (backend, brio) = (self.captioner.model().backend(), Brio::new(self.captioner.settings().brio)?);
        let (references, candidates) = labels.lengths().split_at(rankings.len());
        let (split, ids) = (references.iter().sum::<usize>(), labels.ids().values());
        let parts =
            [(self.cross_entropy(), 0..split), (Loss::CrossEntropy { smoothing: 0.0 }, split..ids.len())];
        let mut heads = Vec::new();
        for (loss, rows) in parts.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            let (logits, targets) =
                (logits.narrow(0, rows.start, rows.len())?, Targets::one_hot(ids[rows].iter().copied()));
            heads.push((
                Var::from_tensor(&loss.forward(backend, &logits, &targets)?)?,
                loss,
                logits,
                targets,
            ));
        }

        let cross_entropy = (heads[0].0.sum_all()? / step.labels as f64)?;
        let ranking = match heads.get(1) {
            Some((losses, ..)) => brio.ranking_loss(&brio.scores(&losses.neg()?, candidates)?, rankings)?,
            None => cross_entropy.zeros_like()?,
        };
        let total =
            brio.total(&cross_entropy, &(ranking * (rankings.len() as f64 / step.examples as f64))?)?;
        let found = total.backward()?;
        let gradient = |(losses, loss, logits, targets): &(Var, Loss, Tensor, Targets)| {
            loss.backward(
                backend,
                logits,
                targets,
                &found.get(losses).cloned().map_or_else(|| losses.zeros_like(), Ok)?,
            )
        };
        Ok((
            total.detach(),
            Tensor::cat(&heads.iter().map(gradient).collect::<candle_core::Result<Vec<_>>>()?, 0)?,
        ))
    }
}

impl Task for Training {
    fn examples(&self) -> usize {
        self.inputs.len()
    }

    fn parameters(&self) -> Vec<Parameter> {
        vec![Parameter::flat("backbone", self.captioner.model().params(), &self.grads)]
    }

    fn size(&self, _: Key, Visit { example, .. }: Visit) -> Size {
        let ranked =
            self.candidates.iter().map(|all| &all[example]).filter(|(_, ranking)| ranking.pairs() > 0);
        let candidates: usize = ranked.flat_map(|(candidates, _)| candidates).map(Vec::len).sum();
        let labels = self.labels[example].len();
        Size { examples: 1, tokens: self.inputs[example].len() + labels + candidates, labels }
    }

    fn accumulate(&mut self, batch: &Batch) -> std::result::Result<Tensor, TaskError> {
        Ok(self.captioner.model().backend().clone().run(|| self.step(batch))?)
    }

    fn validation_examples(&self) -> usize {
        self.validation.0.len()
    }

    fn predict(&mut self, examples: &[usize]) -> std::result::Result<Vec<String>, TaskError> {
        let inputs: Vec<_> = examples.iter().map(|&example| self.validation.0[example].clone()).collect();
        Ok(self.captioner.write(&inputs, &self.captioner.settings().search, |_| ())?.concat())
    }

    fn score(&self, captions: &[String]) -> std::result::Result<Option<f64>, TaskError> {
        let (references, settings) = (&self.validation.1, self.captioner.settings());
        let pairs = || captions.iter().map(String::as_str).zip(references.iter().map(String::as_str));
        // A bare label scores well on normalised ROUGE, so the score cannot be left to reject it.
        if 4 * pairs().filter(|(caption, reference)| is_bare(caption) && !is_bare(reference)).count()
            > captions.len()
        {
            return Ok(None);
        }
        Ok(Some(match self.candidates {
            Some(_) => {
                pairs()
                    .map(|(caption, reference)| settings.length_floor.score(caption, reference))
                    .sum::<f64>()
                    / captions.len() as f64
            }
            None => 100.0 * sal_metrics::mean_rouge(pairs())?.rouge2,
        }))
    }

    fn identity(&self) -> std::result::Result<Identity, TaskError> {
        let ranked = self.candidates.iter().flatten().map(|(candidates, _)| candidates);
        Ok(Identity::default()
            .with_settings("", self.captioner.settings())?
            .with_settings("backbone", &self.captioner.model().architecture().config)?
            .with_data("training data", self.inputs.iter().zip(&self.labels))?
            .with_data("validation data", self.validation.0.iter().zip(&self.validation.1))?
            .with_data("candidates", ranked)?)
    }

    fn describe(&self, dir: &Path) -> std::result::Result<(), TaskError> {
        Ok(self.captioner.describe(dir)?)
    }
}

#[cfg(test)]
mod tests {
    use super::is_bare;

    #[test]
    fn a_caption_is_bare_if_it_has_only_a_label() {
        for caption in ["", ".", "Figure 3:", "Fig. 12b.", "TABLE IV", "Figure 1—figure supplement 2."] {
            assert!(is_bare(caption), "{caption}");
        }
        for caption in ["Figure 3: Loss.", "BER", "Fig. 2. 精度"] {
            assert!(!is_bare(caption), "{caption}");
        }
    }
}
