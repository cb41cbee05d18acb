//! Text to token ids and back.

mod convert;
mod frame;
mod pipeline;
mod spiece;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use serde::Deserialize;
use tokenizers::Model;

use self::convert::{Converted, convert};
use self::pipeline::Pipeline;
use crate::error::Cause;
use crate::io::{json, text};
use crate::{DataError, ModelFiles, Result, write_atomic};

const TOKENIZER_FILE: &str = "tokenizer.json";
const CONFIG_FILE: &str = "tokenizer_config.json";
const SENTENCEPIECE_FILE: &str = "spiece.model";

/// [`Tokenizer::truncate`] reads no more text than this for each token that it may keep.
const MAX_BYTES_PER_TOKEN: usize = 64;

/// What `clean_up_tokenization_spaces` replaces in transformers, in this order.
const SPACE_CLEAN_UPS: [(&str, &str); 10] = [
    (" .", "."),
    (" ?", "?"),
    (" !", "!"),
    (" ,", ","),
    (" ' ", "'"),
    (" n't", "n't"),
    (" 'm", "'m"),
    (" 's", "'s"),
    (" 've", "'ve"),
    (" 're", "'re"),
];

/// A model's tokenizer, from its `tokenizer.json` or `spiece.model`. Clones share one copy.
///
/// Ids and decoded text equal those of transformers, with one deliberate difference: text that spells a
/// special token, such as `</s>` or `<extra_id_0>`, is encoded as ordinary characters and never as that
/// token's id. Ask for such ids with [`token_id`](Self::token_id). Truncation and padding are always off.
///
/// ```no_run
/// use sal_data::{ModelFiles, Tokenizer};
///
/// let tokenizer = Tokenizer::load(&ModelFiles::open("google-t5/t5-small")?)?;
/// let ids = tokenizer.encode_with_special("stop sign")?;
/// assert_eq!(ids.last().copied(), tokenizer.token_id("</s>"));
/// assert_eq!(tokenizer.decode(&ids)?, "stop sign");
/// # Ok::<(), sal_data::DataError>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer(Arc<Loaded>);

struct Loaded {
    pipeline: Pipeline,
    clean_up_spaces: bool,
    path: PathBuf,
    tokenizer_bytes: Vec<u8>,
    config_bytes: Vec<u8>,
}

/// The settings in `tokenizer_config.json` that change what transformers computes.
#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Config {
    tokenizer_class: Option<String>,
    clean_up_tokenization_spaces: Option<bool>,
}

impl Tokenizer {
    /// Loads a model's `tokenizer.json`, with its `tokenizer_config.json` if it has one.
    ///
    /// A T5 or Pegasus model may have `spiece.model` instead. Which of the two it is comes from
    /// `tokenizer_class` in `tokenizer_config.json`, or else from `config.json`.
    pub fn load(model: &ModelFiles) -> Result<Self> {
        let (name, path) = model.first_of(&[TOKENIZER_FILE, SENTENCEPIECE_FILE])?;
        if name == TOKENIZER_FILE {
            return Self::read(&path, model.optional(CONFIG_FILE)?.as_deref());
        }
        let Converted { tokenizer, config } = convert(model, &path)?;
        Self::parse(&path, tokenizer, &path.with_file_name(CONFIG_FILE), config)
    }

    /// Loads a `tokenizer.json`, with the `tokenizer_config.json` beside it if there is one.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let config = path.as_ref().with_file_name(CONFIG_FILE);
        Self::read(path.as_ref(), config.exists().then_some(&config))
    }

    fn read(path: &Path, config_path: Option<&Path>) -> Result<Self> {
        let config_bytes = config_path.map_or_else(|| Ok(b"{}\n".to_vec()), text::read_bytes)?;
        Self::parse(path, text::read_bytes(path)?, config_path.unwrap_or(path), config_bytes)
    }

    fn parse(
        path: &Path,
        tokenizer_bytes: Vec<u8>,
        config_path: &Path,
        config_bytes: Vec<u8>,
    ) -> Result<Self> {
        let config: Config = json::parse(config_path, &text::decode(config_path, &config_bytes)?)?;
        let is_t5 = config.tokenizer_class.is_some_and(|class| class.starts_with("T5Tokenizer"));
        let pipeline = Pipeline::parse(path, &text::decode(path, &tokenizer_bytes)?, is_t5)?;
        // transformers ignores the setting for BPE, whose spaces are exact.
        let is_bpe = matches!(pipeline.steps.get_model(), tokenizers::ModelWrapper::BPE(_));
        let clean_up_spaces = config.clean_up_tokenization_spaces == Some(true) && !is_bpe;
        Ok(Self(Arc::new(Loaded {
            pipeline,
            clean_up_spaces,
            path: path.into(),
            tokenizer_bytes,
            config_bytes,
        })))
    }

    /// The ids of `text` alone. Blank text may give none.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, false)
    }

    /// The ids of `text` inside the model's own template; for T5, followed by `</s>`.
    pub fn encode_with_special(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, true)
    }

    /// The ids of `before`, `text` and `after` as one text, where only the frame can spell added tokens.
    ///
    /// This is for prompts: the frame is trusted markup, such as `<|im_start|>user\n` and `<|im_end|>`, and
    /// `text` is a user's. In `text`, even an added token that is not marked special is ordinary characters.
    pub fn encode_framed(&self, before: &str, text: &str, after: &str) -> Result<Vec<u32>> {
        self.0
            .pipeline
            .encode_framed(before, text, after)
            .map_err(|source| self.failed("encode a text", source))
    }

    /// The start of `text` that its first `tokens` tokens cover, in whole characters and at most 64 bytes a
    /// token. The time taken depends on `tokens`, however long the text is.
    pub fn truncate<'a>(&self, text: &'a str, tokens: usize) -> Result<&'a str> {
        let text = &text[..text.floor_char_boundary(tokens.saturating_mul(MAX_BYTES_PER_TOKEN))];
        let encoding = self.0.pipeline.steps.encode(text, false);
        let encoding = encoding.map_err(|source| self.failed("encode a text", source))?;
        Ok(match encoding.get_offsets().get(tokens) {
            Some(&(start, _)) => text[..text.floor_char_boundary(start)].trim_end(),
            None => text,
        })
    }

    fn ids(&self, text: &str, with_special: bool) -> Result<Vec<u32>> {
        let encoding = self.0.pipeline.steps.encode_fast(text, with_special);
        Ok(encoding.map_err(|source| self.failed("encode a text", source))?.get_ids().to_vec())
    }

    /// The text of `ids`, as transformers' `decode(ids, skip_special_tokens=True)` gives it.
    ///
    /// Special tokens are skipped, `<unk>` among them. So are ids past the vocabulary, which a model can
    /// emit when its embedding table is padded.
    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let Pipeline { steps, hidden_ids, .. } = &self.0.pipeline;
        let ids: Vec<u32> = ids.iter().copied().filter(|id| !hidden_ids.contains(id)).collect();
        let text = steps.decode(&ids, true).map_err(|source| self.failed("decode ids", source))?;
        let clean_ups = if self.0.clean_up_spaces { &SPACE_CLEAN_UPS[..] } else { &[] };
        Ok(clean_ups.iter().fold(text, |text, (from, to)| text.replace(from, to)))
    }

    /// The id of a token, special or not, by its name in `tokenizer.json`.
    pub fn token_id(&self, name: &str) -> Option<u32> {
        let Pipeline { steps, hidden, hidden_ids, .. } = &self.0.pipeline;
        hidden.get(name).copied().or_else(|| steps.token_to_id(name).filter(|id| !hidden_ids.contains(id)))
    }

    /// The number of ids, special tokens included. A model's embedding table may be larger.
    #[allow(clippy::len_without_is_empty, reason = "a tokenizer is not a collection")]
    pub fn len(&self) -> usize {
        let steps = &self.0.pipeline.steps;
        let added = steps.get_added_vocabulary().get_vocab().values();
        added.map(|&id| id as usize + 1).fold(steps.get_model().get_vocab_size(), usize::max)
    }

    /// Writes `tokenizer.json` and `tokenizer_config.json` into `dir`, byte for byte as they were loaded.
    /// A `spiece.model` is saved in this form too, which transformers also loads.
    ///
    /// `dir` is created if need be. A tokenizer that had no configuration gets an empty one, so that it
    /// cannot pick up another's from the same folder.
    pub fn save(&self, dir: impl AsRef<Path>) -> Result<()> {
        let dir = dir.as_ref();
        fs::create_dir_all(dir).map_err(|source| DataError::Write { path: dir.into(), source })?;
        write_atomic(dir.join(TOKENIZER_FILE), |out| out.write_all(&self.0.tokenizer_bytes))?;
        write_atomic(dir.join(CONFIG_FILE), |out| out.write_all(&self.0.config_bytes))
    }

    fn failed(&self, action: &'static str, source: Cause) -> DataError {
        DataError::Tokenizer { path: self.0.path.clone(), action, source }
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").field("path", &self.0.path).field("len", &self.len()).finish()
    }
}
