//! A model as a folder: the backbone's files, with SaL's weights among them, and `sal.json`.

use std::path::Path;

use sal_data::{ModelFiles, Tokenizer, read_json, write_atomic};
use sal_kernels::Backend;
use sal_seq2seq::WeightFiles;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::model::OWN_WEIGHTS;
use crate::{Result, Sal, Settings, VqaError};

const MANIFEST: &str = "sal.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest<T> {
    format_version: u32,
    settings: T,
}

impl Settings {
    /// The settings that a model was trained with, or `None` for a plain backbone.
    pub fn stored(files: &ModelFiles) -> Result<Option<Self>> {
        let Some(path) = files.optional(MANIFEST)? else { return Ok(None) };
        let found = read_json::<Manifest<IgnoredAny>>(&path)?.format_version;
        if found > FORMAT_VERSION {
            return Err(VqaError::Format { path, found, known: FORMAT_VERSION });
        }
        Ok(Some(read_json::<Manifest<Self>>(&path)?.settings))
    }
}

impl Sal {
    /// A model to train, from a T5 or from an earlier SaL. Weights that `files` lack start afresh.
    pub fn pretrained(files: &ModelFiles, settings: Settings, backend: &Backend) -> Result<Self> {
        settings.check()?;
        let (backbone, tokenizer) = rayon::join(|| sal_t5::load(files, backend), || Tokenizer::load(files));
        let (backbone, weights) = (backbone?, WeightFiles::open(files)?);
        let own = weights.names().into_iter().filter(|name| name.starts_with(OWN_WEIGHTS));
        let stored = own.map(|name| Ok((name.clone(), weights.get(&name)?))).collect::<Result<_>>()?;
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

    /// Writes a complete model to `dir`, creating it if need be. Each file is replaced whole, and all
    /// the weights are in one, written last.
    pub fn save(&self, dir: &Path) -> Result<()> {
        create(dir)?;
        let manifest = Manifest { format_version: FORMAT_VERSION, settings: self.settings() };
        write_atomic(dir.join(MANIFEST), |out| Ok(serde_json::to_writer_pretty(out, &manifest)?))?;
        self.tokenizer().save(dir)?;
        let own = self.own_parameters().into_iter().map(|parameter| (parameter.name, parameter.value));
        Ok(self.backbone().save(dir, own.collect())?)
    }
}

fn create(dir: &Path) -> Result<()> {
    std::fs::create_dir_all(dir).map_err(|source| VqaError::Folder { path: dir.into(), source })
}

/// Makes sure that `dir` is an empty folder that can be written to.
pub(crate) fn claim(dir: &Path) -> Result<()> {
    create(dir)?;
    if dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(VqaError::FolderInUse(dir.into()));
    }
    Ok(sal_data::check_writable(dir.join(MANIFEST))?)
}
