//! Turns `spiece.model` into the `tokenizer.json` and `tokenizer_config.json` of a T5 or Pegasus tokenizer.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokenizers::AddedToken;

use super::CONFIG_FILE;
use super::spiece::{Kind, SentencePiece};
use crate::error::Cause;
use crate::io::text;
use crate::{DataError, ModelFiles, Result, read_json};

/// The most ids that `extra_ids` or `offset` may reserve.
const MAX_RESERVED_IDS: usize = 1 << 16;
const PAD: &str = "<pad>";
const END: &str = "</s>";

/// The contents of the two files.
pub(super) struct Converted {
    pub tokenizer: Vec<u8>,
    pub config: Vec<u8>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Config {
    tokenizer_class: Option<String>,
    model_type: Option<String>,
    extra_ids: Option<usize>,
    offset: Option<usize>,
    added_tokens_decoder: BTreeMap<usize, Added>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Added {
    content: String,
    special: bool,
    lstrip: bool,
    rstrip: bool,
    single_word: bool,
    normalized: bool,
}

#[derive(Clone, Copy)]
enum Class {
    T5,
    Pegasus,
}

/// A piece, its score and its kind.
type Entry = (String, f64, Kind);

pub(super) fn convert(model: &ModelFiles, path: &Path) -> Result<Converted> {
    let failed = |source| DataError::Tokenizer { path: path.into(), action: "load the tokenizer", source };
    let spiece = SentencePiece::parse(&text::read_bytes(path)?).map_err(failed)?;
    let (mut config, mut saved): (Config, Map<String, Value>) = match model.optional(CONFIG_FILE)? {
        Some(path) => (read_json(&path)?, read_json(&path)?),
        None => Default::default(),
    };
    if config.tokenizer_class.is_none()
        && let Some(path) = model.optional("config.json")?
    {
        Config { tokenizer_class: config.tokenizer_class, model_type: config.model_type, .. } =
            read_json(path)?;
    }
    if config.added_tokens_decoder.is_empty()
        && let Some(path) = model.optional("added_tokens.json")?
    {
        let added = read_json::<BTreeMap<String, usize>>(path)?.into_iter();
        let token = |content| Added { content, normalized: true, ..Added::default() };
        config.added_tokens_decoder = added.map(|(content, id)| (id, token(content))).collect();
    }
    let class = config.class().map_err(failed)?;
    let (tokenizer, unknown) = describe(spiece, class, config).map_err(failed)?;

    // Without these, transformers would guess a class from config.json, and its guess for PegasusX knows no
    // special tokens.
    saved.insert("tokenizer_class".into(), class.name().into());
    for (key, token) in [("pad_token", PAD), ("eos_token", END), ("unk_token", &unknown)] {
        saved.entry(key).or_insert(token.into());
    }
    Ok(Converted {
        tokenizer: format!("{tokenizer}\n").into_bytes(),
        config: format!("{:#}\n", Value::from(saved)).into_bytes(),
    })
}

impl Config {
    fn class(&self) -> std::result::Result<Class, Cause> {
        match self.tokenizer_class.as_deref().or(self.model_type.as_deref()) {
            Some("T5Tokenizer" | "T5TokenizerFast" | "t5" | "mt5") => Ok(Class::T5),
            Some("PegasusTokenizer" | "PegasusTokenizerFast" | "pegasus" | "pegasus_x") => Ok(Class::Pegasus),
            Some(other) => {
                Err(format!("only T5 and Pegasus load without a tokenizer.json, and this is {other:?}")
                    .into())
            }
            None => Err(format!(
                "its ids depend on the model, but there is no `tokenizer_class` in {CONFIG_FILE} and no \
                 `model_type` in config.json"
            )
            .into()),
        }
    }
}

impl Class {
    fn name(self) -> &'static str {
        match self {
            Self::T5 => "T5Tokenizer",
            Self::Pegasus => "PegasusTokenizer",
        }
    }

    /// Adds the ids that the class reserves: T5's sentinels at the end, in falling order, and Pegasus's masks
    /// and spare ids after `</s>`.
    fn reserve(self, vocab: &mut Vec<Entry>, config: &Config) -> std::result::Result<(), Cause> {
        let control = |name: String, score| (name, score, Kind::Control);
        match self {
            Self::T5 => {
                let count = config.extra_ids.unwrap_or(100);
                if count > MAX_RESERVED_IDS {
                    return Err(format!("`extra_ids` is {count}; the limit is {MAX_RESERVED_IDS}").into());
                }
                vocab.extend((0..count).rev().map(|n| control(format!("<extra_id_{n}>"), 0.0)));
            }
            Self::Pegasus => {
                let offset = config.offset.unwrap_or(103);
                if !(2..=MAX_RESERVED_IDS).contains(&offset) {
                    return Err(format!("`offset` is {offset}, not from 2 to {MAX_RESERVED_IDS}").into());
                }
                let masks = (1..=2).map(|n| control(format!("<mask_{n}>"), 0.0));
                let spare = (2..offset).map(|n| control(format!("<unk_{n}>"), -100.0));
                vocab.splice(2..2, masks.chain(spare));
            }
        }
        Ok(())
    }
}

/// The tokenizer in the format of `tokenizer.json`, and the name of its unknown token.
fn describe(
    spiece: SentencePiece,
    class: Class,
    config: Config,
) -> std::result::Result<(Value, String), Cause> {
    if !matches!(&spiece.pieces[..], [pad, end, ..] if pad.text == PAD && end.text == END) {
        return Err(format!("its first pieces are not {PAD} and {END}, as {} needs", class.name()).into());
    }
    let pieces = spiece.pieces.into_iter();
    let mut vocab: Vec<Entry> = pieces.map(|piece| (piece.text, piece.score.into(), piece.kind)).collect();
    class.reserve(&mut vocab, &config)?;
    let unknown = vocab.iter().position(|entry| entry.2 == Kind::Unknown).ok_or("it has no unknown piece")?;

    let table = spiece.normalizer.map(serde_json::to_value).transpose()?;
    let replace = |pattern| json!({"type": "Replace", "pattern": {"Regex": pattern}, "content": " "});
    let metaspace =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true});
    let (normalizer, pre_tokenizer) = match class {
        Class::T5 => {
            (table, json!({"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]}))
        }
        Class::Pegasus => {
            let steps = [table.unwrap_or_else(|| replace("\n")), replace(" {2,}")];
            (Some(json!({"type": "Sequence", "normalizers": steps})), metaspace.clone())
        }
    };
    let text = |name| json!({"Sequence": {"id": name, "type_id": 0}});
    let end = json!({"SpecialToken": {"id": END, "type_id": 0}});
    let pair = match class {
        Class::T5 => json!([text("A"), end, text("B"), end]),
        Class::Pegasus => json!([text("A"), text("B"), end]),
    };
    let tokenizer = json!({
        "version": "1.0",
        "added_tokens": added_tokens(&vocab, config.added_tokens_decoder)?,
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [text("A"), end],
            "pair": pair,
            "special_tokens": {END: {"id": END, "ids": [1], "tokens": [END]}},
        },
        "decoder": metaspace,
        "model": {
            "type": "Unigram",
            "unk_id": unknown,
            "vocab": vocab.iter().map(|(piece, score, _)| (piece, score)).collect::<Vec<_>>(),
            "byte_fallback": false,
        },
    });
    Ok((tokenizer, vocab.swap_remove(unknown).0))
}

/// The vocabulary's special pieces, and the tokens that a user added, which must take the next free ids.
fn added_tokens(vocab: &[Entry], later: BTreeMap<usize, Added>) -> std::result::Result<Vec<Value>, Cause> {
    let special = vocab.iter().enumerate().filter(|(_, entry)| entry.2 != Kind::Text);
    let mut tokens: BTreeMap<_, _> =
        special.map(|(id, entry)| (id, AddedToken::from(&entry.0, true))).collect();
    let mut free = vocab.len();
    for (id, Added { content, special, lstrip, rstrip, single_word, normalized }) in later {
        if id == free {
            free += 1;
        } else if tokens.contains_key(&id) {
            continue;
        } else if vocab.get(id).is_none_or(|entry| entry.0 != content) {
            return Err(
                format!("the added token {content:?} has id {id}, but the next free id is {free}").into()
            );
        }
        tokens.insert(id, AddedToken { content, special, lstrip, rstrip, single_word, normalized });
    }
    let with_id = |(id, token): (usize, AddedToken)| {
        let mut token = serde_json::to_value(token)?;
        token["id"] = id.into();
        Ok(token)
    };
    tokens.into_iter().map(with_id).collect()
}
