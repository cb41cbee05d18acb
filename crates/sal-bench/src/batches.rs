//! A model and its input: random tokens, or real questions.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use sal_caption::Captioner;
use sal_data::{ModelFiles, Record, Tokenizer, read_figures, read_ocr, read_records, require_answers};
use sal_kernels::attention::{Bias, Buckets};
use sal_kernels::{Backend, Key};
use sal_pegasus::{Family, PegasusConfig};
use sal_scp::{ScpBias, ScpConfig};
use sal_seq2seq::{MAX_SEQUENCE_TOKENS, Model, Source, Tokens};
use sal_t5::T5Config;
use sal_vqa::{Sal, Settings};

use crate::workload::{numbers, write_case};

/// The percentiles 2.5, 7.5, .. 97.5 of the input's length in tokens, over 3,065 TextVQA questions
/// with Rosetta OCR.
const TEXTVQA_LENGTHS: [usize; 20] =
    [16, 19, 21, 23, 25, 27, 30, 32, 35, 39, 43, 47, 53, 59, 67, 77, 92, 113, 152, 265];

/// A model and the batches to give it.
#[derive(Clone, Debug, clap::Args)]
pub struct ModelSpec {
    /// The model to make with random weights: a T5, or the encoder of pegasus-x-base with a decoder of
    /// one layer and 1,024 tokens.
    #[arg(long, default_value = "small", value_parser = ["small", "base", "large", "pegasus-x"])]
    pub size: String,
    /// A pretrained model to use instead, by Hugging Face id or folder.
    #[arg(long, value_name = "ID_OR_DIR")]
    pub model: Option<String>,
    /// Sequences in a batch.
    #[arg(long, default_value_t = 4)]
    pub batch: usize,
    /// Batches in each timed run.
    #[arg(long, default_value_t = 1)]
    pub batches: usize,
    /// Source tokens in each sequence. Of every 645, 350 have a random cell.
    #[arg(long, default_value_t = 645)]
    pub length: usize,
    /// Draw each length as TextVQA's are spread instead, with no cells.
    #[arg(long)]
    pub ragged: bool,
    /// Target tokens in each sequence.
    #[arg(long, default_value_t = 8)]
    pub target: usize,
    /// Leave out SCP.
    #[arg(long)]
    pub no_scp: bool,
    /// Use real questions and their first answers instead of random tokens.
    #[arg(long, value_name = "Q.json", requires = "model")]
    pub questions: Option<PathBuf>,
    /// Use real figures as inputs instead, cut to --length tokens.
    #[arg(long, value_name = "F.json", requires = "model", conflicts_with = "questions")]
    pub figures: Option<PathBuf>,
    /// The questions' OCR.
    #[arg(long, value_name = "OCR.json", requires = "questions")]
    pub ocr: Option<PathBuf>,
}

pub(crate) struct Batch {
    pub inputs: Tokens,
    pub labels: Tokens,
    pub bias: Option<Bias>,
}

impl Batch {
    pub fn source(&self, model: &Model) -> Result<Source> {
        Ok(Source { bias: self.bias.clone(), ..model.source(&self.inputs)? })
    }
}

pub(crate) fn check_size(batch: usize, length: usize, width: usize) -> Result<()> {
    ensure!((1..=MAX_SEQUENCE_TOKENS).contains(&length), "a length must be from 1 to {MAX_SEQUENCE_TOKENS}");
    let values = batch.saturating_mul(length).saturating_mul(width);
    ensure!((1..=1 << 30).contains(&values), "batch x length x width must be from 1 to 2^30");
    Ok(())
}

fn pegasus_x_encoder() -> PegasusConfig {
    PegasusConfig {
        vocab_size: 1024,
        d_model: 768,
        encoder_layers: 12,
        decoder_layers: 1,
        encoder_attention_heads: 12,
        decoder_attention_heads: 12,
        encoder_ffn_dim: 3072,
        decoder_ffn_dim: 3072,
        num_global_tokens: 128,
        activation_function: "relu".into(),
        attention_dropout: 0.1,
        activation_dropout: 0.1,
        ..PegasusConfig::new(Family::PegasusX)
    }
}

impl ModelSpec {
    pub(crate) fn build(&self, backend: &Backend) -> Result<(Model, Vec<Batch>)> {
        let files = self.model.as_deref().map(ModelFiles::open).transpose()?;
        let architecture = match self.size.as_str() {
            "base" => T5Config::base().architecture(),
            "large" => T5Config::large().architecture(),
            "pegasus-x" => pegasus_x_encoder().architecture(),
            _ => T5Config::default().architecture(),
        };
        let model = match &files {
            Some(files) => sal_caption::load_backbone(files, backend)?,
            None => Model::random(architecture?, backend, Key::new(0))?,
        };
        for length in [self.length, self.target] {
            check_size(self.batch.saturating_mul(self.batches), length, model.width())?;
        }
        let keys = (0..self.batches as u64).map(|batch| Key::new(1).fold(batch));
        let batches = match (files, &self.questions, &self.figures) {
            (Some(files), _, Some(figures)) => {
                let captioner = Captioner::new(model.clone(), Tokenizer::load(&files)?, Default::default())?;
                let (inputs, _) = captioner.inputs(&read_figures(figures)?)?;
                let cut = |row: Key| {
                    inputs[row.bits() as usize % inputs.len()]
                        .iter()
                        .copied()
                        .take(self.length)
                        .collect::<Vec<_>>()
                };
                keys.map(|key| {
                    Ok(Batch {
                        inputs: Tokens::new(self.rows(key).map(cut)),
                        bias: None,
                        ..self.random_batch(&model, key)?
                    })
                })
                .collect::<Result<_>>()?
            }
            (Some(files), Some(questions), _) => {
                let records = read_records(questions, Some(&read_ocr(&self.ocr)?))?;
                require_answers(questions, &records)?;
                let sal = Sal::new(model.clone(), Tokenizer::load(&files)?, Settings::default(), Vec::new())?;
                keys.map(|key| self.real_batch(&sal, &records, key)).collect::<Result<_>>()?
            }
            _ => keys.map(|key| self.random_batch(&model, key)).collect::<Result<_>>()?,
        };
        Ok((model, batches))
    }

    fn rows(&self, key: Key) -> impl Iterator<Item = Key> {
        (0..self.batch as u64).map(move |row| key.fold(row))
    }

    fn real_batch(&self, sal: &Sal, records: &[Record], key: Key) -> Result<Batch> {
        let (mut inputs, mut labels) = (Vec::new(), Vec::new());
        for row in self.rows(key) {
            let record = &records[row.bits() as usize % records.len()];
            inputs.push(sal.sequence(record)?.ids);
            labels.push(sal.tokenizer().encode_with_special(&record.answers[0])?);
        }
        Ok(Batch { inputs: Tokens::new(inputs), labels: Tokens::new(labels), bias: None })
    }

    fn random_batch(&self, model: &Model, key: Key) -> Result<Batch> {
        let ids = |key: Key, length: usize| -> Vec<u32> {
            (0..length as u64)
                .map(|place| {
                    3 + key.fold(place).bits() % (model.vocabulary() as u32).saturating_sub(3).max(1)
                })
                .collect()
        };
        let length =
            |row: Key| if self.ragged { TEXTVQA_LENGTHS[row.bits() as usize % 20] } else { self.length };
        let inputs = Tokens::new(self.rows(key).map(|row| ids(row, length(row))));
        let labels = Tokens::new(self.rows(key).map(|row| ids(row.named("labels"), self.target)));
        let cells =
            || random_cells(inputs.lengths(), model.architecture().encoder.heads, model.backend().device());
        Ok(Batch { bias: (!self.ragged && !self.no_scp).then(cells).transpose()?, inputs, labels })
    }
}

/// SCP with a unit-variance table. Each sequence is split as 45 + 350 + 250, and each token of the
/// middle part has a cell of its own drawing.
pub(crate) fn random_cells(lengths: &[usize], heads: usize, device: &Device) -> Result<Bias> {
    let key = Key::new(2);
    let scp = ScpBias::from_table(ScpConfig::default(), key.normal((32, heads), 1.0, device)?)?;
    let boxed = lengths.iter().flat_map(|&length| {
        (0..length).map(move |token| (45 * length..395 * length).contains(&(645 * token)))
    });
    let boxes = boxed.zip(0..).map(|(boxed, token)| {
        let [x, y] = ["x", "y"].map(|axis| key.fold(token).named(axis).bits() as f32 / u32::MAX as f32);
        boxed.then_some([x, y, x, y])
    });
    let compact = scp.compact(&boxes.collect::<Vec<_>>())?;
    Ok(Bias::within(compact.table, Buckets::new(compact.buckets)?, compact.codes.into_iter().collect()))
}

pub(crate) fn bias_tensors(name: &str, bias: &Bias) -> Result<[(String, Tensor); 3]> {
    Ok([
        (format!("{name}.table"), bias.table.clone()),
        (format!("{name}.buckets"), numbers(bias.buckets.rows().iter().map(|&row| row.into()))?),
        (format!("{name}.codes"), numbers(bias.query_codes.values().iter().map(|&code| code.into()))?),
    ])
}

/// Writes the model, its batches and some results.
pub(crate) fn export(
    dir: &Path,
    model: &Model,
    batches: &[Batch],
    mut tensors: Vec<(String, Tensor)>,
) -> Result<()> {
    model.save(dir, Vec::new())?;
    for (index, batch) in batches.iter().enumerate() {
        for (name, tokens) in [("inputs", &batch.inputs), ("labels", &batch.labels)] {
            tensors.push((
                format!("{index}.{name}"),
                numbers(tokens.ids().values().iter().map(|&id| id.into()))?,
            ));
            tensors.push((
                format!("{index}.{name}.lengths"),
                numbers(tokens.lengths().iter().map(|&length| length as i64))?,
            ));
        }
        if let Some(bias) = &batch.bias {
            tensors.extend(bias_tensors(&format!("{index}.cell"), bias)?);
        }
    }
    write_case(dir, tensors)
}
