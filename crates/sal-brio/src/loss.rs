//! Equations 2 to 4, on tensors.

use std::iter::repeat_n;

use candle_core::{DType, Tensor};

use crate::{BrioConfig, BrioError, Ranking, Result};

/// BRIO's scores and losses under checked settings.
///
/// Results are on the input's device: in f64 for f64 input, and otherwise in f32.
#[derive(Debug, Clone, Copy)]
pub struct Brio {
    config: BrioConfig,
}

impl Brio {
    /// # Errors
    /// Those of [`BrioConfig::validate`].
    pub fn new(config: BrioConfig) -> Result<Self> {
        config.validate()?;
        Ok(Self { config })
    }

    /// The settings.
    pub fn config(&self) -> &BrioConfig {
        &self.config
    }

    /// Each candidate's summed log-probability over `length ^ alpha` (equation 3), without the scale.
    ///
    /// # Shapes
    /// - `log_probs`: `[tokens]`, the candidates' tokens one after another, with no padding
    /// - `lengths`: each candidate's number of tokens, counting its end-of-sequence token
    /// - returns: `[candidates]`
    pub fn scores(&self, log_probs: &Tensor, lengths: &[usize]) -> Result<Tensor> {
        if let Some(candidate) = lengths.iter().position(|&length| length == 0) {
            return Err(BrioError::EmptyCandidate(candidate));
        }
        let tokens = lengths.iter().fold(0, |sum: usize, &length| sum.saturating_add(length));
        let log_probs = floats(log_probs, "log-probabilities", tokens, "token")?;
        if lengths.is_empty() {
            return Ok(log_probs);
        }
        let owners = lengths.iter().zip(0u32..).flat_map(|(&length, candidate)| repeat_n(candidate, length));
        let owners = Tensor::from_iter(owners, log_probs.device())?;
        let factors = lengths.iter().map(|&length| (length as f64).powf(-self.config.alpha));
        let factors = constants(factors.collect(), &log_probs)?;
        Ok(factors.zeros_like()?.index_add(&owners, &log_probs, 0)?.mul(&factors)?)
    }

    /// The ranking loss (equation 2), averaged over the examples, including those with no pairs.
    ///
    /// A pair that is `gap` ranks apart costs `max(0, scale * (worse - better) + gap * margin)`. If a paired
    /// score is not finite, neither is the loss.
    ///
    /// # Shapes
    /// - `scores`: `[candidates]`, the examples' candidates one after another
    /// - `rankings`: one for each example
    /// - returns: a scalar
    pub fn ranking_loss(&self, scores: &Tensor, rankings: &[Ranking]) -> Result<Tensor> {
        if rankings.is_empty() {
            return Err(BrioError::NoExamples);
        }
        let scores = floats(scores, "scores", rankings.iter().map(Ranking::candidates).sum(), "candidate")?;
        let (mut better, mut worse, mut margins, mut weights) = (vec![], vec![], vec![], vec![]);
        let mut first = 0;
        for ranking in rankings {
            for (pair, weight) in ranking.weighted_pairs(self.config.reduction) {
                better.push((first + pair.better) as u32);
                worse.push((first + pair.worse) as u32);
                margins.push(pair.gap as f64 * self.config.margin);
                weights.push(weight / rankings.len() as f64);
            }
            first += ranking.candidates();
        }
        if first == 0 {
            return Ok(Tensor::zeros((), scores.dtype(), scores.device())?);
        }
        if weights.is_empty() {
            // `affine(0, 0)` would drop out of the graph, and leave the caller no gradient to look up.
            return Ok(scores.mul(&scores.zeros_like()?)?.sum_all()?);
        }
        let pick = |places: Vec<u32>| scores.index_select(&Tensor::new(places, scores.device())?, 0);
        let excess = (((pick(worse)? - pick(better)?)? * self.config.scale)? + constants(margins, &scores)?)?;
        // A mask in place of `relu`, which turns NaN into 0 and would hide a model that has diverged.
        let active = excess.detach().gt(0.0)?.to_dtype(scores.dtype())?;
        Ok((excess * (active * constants(weights, &scores)?)?)?.sum_all()?)
    }

    /// The weighted sum of the two scalar losses (equation 4), in the dtype of `ranking_loss`.
    pub fn total(&self, cross_entropy: &Tensor, ranking_loss: &Tensor) -> Result<Tensor> {
        let cross_entropy =
            (cross_entropy.to_dtype(ranking_loss.dtype())? * self.config.cross_entropy_weight)?;
        Ok((cross_entropy + (ranking_loss * self.config.ranking_weight)?)?)
    }
}

/// Checks a vector and widens it, since a margin of 0.001 is lost in half precision.
fn floats(tensor: &Tensor, what: &'static str, wanted: usize, each: &'static str) -> Result<Tensor> {
    let dtype = tensor.dtype();
    if !dtype.is_float() || tensor.dims() != [wanted] {
        return Err(BrioError::Shape { what, dtype, shape: tensor.dims().to_vec(), wanted, each });
    }
    Ok(tensor.to_dtype(if dtype == DType::F64 { dtype } else { DType::F32 })?.contiguous()?)
}

/// Converts on the host, since not every device has f64.
fn constants(values: Vec<f64>, like: &Tensor) -> candle_core::Result<Tensor> {
    match like.dtype() {
        DType::F64 => Tensor::new(values, like.device()),
        _ => Tensor::from_iter(values.into_iter().map(|value| value as f32), like.device()),
    }
}
