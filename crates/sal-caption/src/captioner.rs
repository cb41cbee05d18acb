//! A backbone with its tokenizer and settings.

use std::path::Path;

use sal_data::{Caption, Figure, ModelFiles, Tokenizer};
use sal_kernels::Backend;
use sal_seq2seq::search::Search;
use sal_seq2seq::{Model, folder, generate_from_ids, model_type};

use crate::input::{Encoder, Summary};
use crate::{Candidates, CaptionError, InputSettings, Result, Settings};

/// The paper's backbone.
pub const DEFAULT_MODEL: &str = "google/pegasus-x-large";
const TASK: &str = "caption";

/// Loads a T5, PegasusX, Pegasus or BART, as its `config.json` says.
pub fn load_backbone(files: &ModelFiles, backend: &Backend) -> sal_seq2seq::Result<Model> {
    match model_type(files)?.as_deref().unwrap_or("t5") {
        kind if sal_t5::MODEL_TYPES.contains(&kind) => sal_t5::load(files, backend),
        kind if sal_pegasus::MODEL_TYPES.contains(&kind) => sal_pegasus::load(files, backend),
        kind => {
            let known = [&sal_t5::MODEL_TYPES[..], &sal_pegasus::MODEL_TYPES].concat().join(", ");
            Err(sal_seq2seq::Error::Config {
                model: files.name().into(),
                problem: format!("has model_type {kind:?}, not one of {known}"),
            })
        }
    }
}

/// Writes captions; [`Training`](crate::Training) trains it in place. Clones share the weights.
#[derive(Clone)]
pub struct Captioner {
    model: Model,
    pub(crate) encoder: Encoder,
    settings: Settings,
}

impl Captioner {
    /// Opens a backbone or a trained captioner. `adjust` gets the settings that it was trained with,
    /// or else the defaults for it, and returns those to use.
    pub fn load<E: From<CaptionError>>(
        files: &ModelFiles,
        backend: &Backend,
        adjust: impl FnOnce(Settings) -> std::result::Result<Settings, E>,
    ) -> std::result::Result<Self, E> {
        let open = || -> Result<_> {
            let stored = folder::settings(files, TASK)?;
            let (model, tokenizer) = rayon::join(|| load_backbone(files, backend), || Tokenizer::load(files));
            let model = model?;
            Ok((stored.map_or_else(|| Settings::for_backbone(model.architecture()), Ok)?, model, tokenizer?))
        };
        let (settings, model, tokenizer) = open()?;
        Ok(Self::new(model, tokenizer, adjust(settings)?)?)
    }

    /// From parts that are already loaded.
    pub fn new(model: Model, tokenizer: Tokenizer, settings: Settings) -> Result<Self> {
        settings.check()?;
        let (architecture, InputSettings { ocr_tokens, mention_tokens, paragraph_tokens }) =
            (model.architecture(), settings.input);
        let encoder = Encoder::new(tokenizer, architecture.tokens.end)?;
        let inputs = [ocr_tokens, mention_tokens, paragraph_tokens]
            .into_iter()
            .fold(encoder.overhead(), usize::saturating_add);
        let captions = settings.caption_tokens.max(settings.search.max_new_tokens);
        for (what, tokens, stack, settings) in [
            ("inputs", inputs, &architecture.encoder, "input.paragraph_tokens"),
            ("captions", captions, &architecture.decoder, "caption_tokens and search.max_new_tokens"),
        ] {
            if tokens > stack.max_tokens() {
                return Err(CaptionError::Budget { what, tokens, limit: stack.max_tokens(), settings });
            }
        }
        Ok(Self { model: model.with_recomputation(settings.train.recompute), encoder, settings })
    }

    /// The encoder-decoder.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The tokens that the model reads for each figure, and a summary of them.
    pub fn inputs(&self, figures: &[Figure]) -> Result<(Vec<Vec<u32>>, Summary)> {
        self.encoder.figures(figures, &self.settings.input)
    }

    /// A caption for each figure, in order. `progress` is told how many more are done.
    pub fn captions(&self, figures: &[Figure], progress: impl FnMut(usize)) -> Result<Vec<Caption>> {
        let texts = self.write(&self.inputs(figures)?.0, &self.settings.search, progress)?.concat();
        Ok(figures
            .iter()
            .zip(texts)
            .map(|(figure, caption)| Caption { image_id: figure.id.clone(), caption })
            .collect())
    }

    /// BRIO's candidates for each figure, in order, from diverse beam search.
    pub fn candidates(&self, figures: &[Figure], progress: impl FnMut(usize)) -> Result<Vec<Candidates>> {
        let texts = self.write(&self.inputs(figures)?.0, &self.settings.candidate_search(), progress)?;
        Ok(figures
            .iter()
            .zip(texts)
            .map(|(figure, candidates)| Candidates { image_id: figure.id.clone(), candidates })
            .collect())
    }

    pub(crate) fn write(
        &self,
        inputs: &[Vec<u32>],
        search: &Search,
        progress: impl FnMut(usize),
    ) -> Result<Vec<Vec<String>>> {
        let mut texts = generate_from_ids(&self.model, &self.encoder.tokenizer, inputs, search, progress)?;
        texts.iter_mut().flatten().for_each(|text| *text = text.trim().to_owned());
        Ok(texts)
    }

    /// Writes a complete model to `dir`, creating it if need be.
    pub fn save(&self, dir: &Path) -> Result<()> {
        self.describe(dir)?;
        Ok(self.model.save(dir, Vec::new())?)
    }

    pub(crate) fn describe(&self, dir: &Path) -> Result<()> {
        Ok(folder::describe(dir, TASK, &self.settings, &self.model, &self.encoder.tokenizer)?)
    }
}
