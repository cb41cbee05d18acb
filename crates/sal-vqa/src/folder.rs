//! A model as a folder: the backbone's files, with SaL's weights among them, and `sal.json`.

use std::path::Path;

use sal_data::{ModelFiles, Tokenizer};
use sal_kernels::Backend;
use sal_seq2seq::{WeightFiles, folder};

use crate::model::OWN_WEIGHTS;
use crate::{Result, Sal, Settings, VqaError};

const TASK: &str = "vqa";

impl Settings {
    /// The settings that a model was trained with, or `None` for a plain backbone.
    pub fn stored(files: &ModelFiles) -> Result<Option<Self>> {
        Ok(folder::settings(files, TASK)?)
    }
}

impl Sal {
    /// A model to train, from a T5 or from an earlier SaL. Weights that `files` lack start afresh.
    pub fn pretrained(files: &ModelFiles, settings: Settings, backend: &Backend) -> Result<Self> {
        settings.check()?;
        let (backbone, tokenizer) = rayon::join(|| sal_t5::load(files, backend), || Tokenizer::load(files));
        let (backbone, weights) = (backbone?, WeightFiles::open(files)?);
        let own = weights.names().filter(|name| name.starts_with(OWN_WEIGHTS));
        let stored = own.map(|name| Ok((name.to_owned(), weights.get(name)?))).collect::<Result<_>>()?;
        Self::new(backbone, tokenizer?, settings, stored)
    }

    /// A trained model, with the settings that it was trained with unless others are given.
    pub fn load(files: &ModelFiles, settings: Option<Settings>, backend: &Backend) -> Result<Self> {
        let model = files.name().to_owned();
        let Some(stored) = Settings::stored(files)? else { return Err(VqaError::NotTrained { model }) };
        let (sal, weights) =
            (Self::pretrained(files, settings.unwrap_or(stored), backend)?, WeightFiles::open(files)?);
        match sal.own_parameters().into_iter().find(|parameter| !weights.contains(&parameter.name)) {
            Some(missing) => Err(VqaError::MissingWeight { model, name: missing.name }),
            None => Ok(sal),
        }
    }

    /// Writes a complete model to `dir`, creating it if need be.
    pub fn save(&self, dir: &Path) -> Result<()> {
        let own = self.own_parameters().into_iter().map(|parameter| (parameter.name, parameter.value));
        Ok(folder::save(dir, TASK, self.settings(), self.backbone(), self.tokenizer(), own.collect())?)
    }
}
