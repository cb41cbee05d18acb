//! A model's chat template, reduced to what it writes before and after one user message.
//!
//! The template is rendered once, around a placeholder. Users' text therefore never reaches Jinja, and the
//! tokenizer can be told which part of a prompt may hold control tokens.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use sal_data::{ModelFiles, read_json, read_text};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::Cause;
use crate::{RefineError, Result};

/// Escaping it or changing its case alters it, so a template that would rewrite messages is noticed.
const PLACEHOLDER: &str = "Sal <Refine> \"Message\"\n\nPlaceholder";
/// The most instructions that a template may run. Llama 3's takes a few hundred.
const FUEL: u64 = 100_000;
const TOKEN_NAMES: [&str; 4] = ["bos_token", "eos_token", "unk_token", "pad_token"];

pub(super) struct Frame {
    pub before: String,
    /// This ends with the opening of the assistant's turn.
    pub after: String,
    /// The tokenizer's `eos_token`.
    pub end_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct TokenizerConfig {
    chat_template: Option<Templates>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a template, or a list of named ones")]
enum Templates {
    One(String),
    Named(Vec<Named>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

impl Templates {
    fn into_default(self) -> Option<String> {
        match self {
            Self::One(template) => Some(template),
            Self::Named(all) => all.into_iter().find(|one| one.name == "default").map(|one| one.template),
        }
    }
}

impl Frame {
    /// Uses `chat_template.jinja`, or else the `chat_template` in `tokenizer_config.json`.
    pub(super) fn read(model: &ModelFiles) -> Result<Self> {
        let config_path = model.optional("tokenizer_config.json")?;
        let config: TokenizerConfig = config_path.as_ref().map(read_json).transpose()?.unwrap_or_default();
        let (template, path) = match model.optional("chat_template.jinja")? {
            Some(path) => (read_text(&path)?, path),
            None => (config.chat_template.and_then(Templates::into_default).zip(config_path))
                .ok_or_else(|| RefineError::NoTemplate { model: model.name().to_owned() })?,
        };
        // Older models name their tokens in a file of their own.
        let older: Map<String, Value> =
            model.optional("special_tokens_map.json")?.map(read_json).transpose()?.unwrap_or_default();
        let token = |name| {
            let token = config.others.get(name).or(older.get(name))?;
            token.get("content").unwrap_or(token).as_str()
        };

        let mut context = json!({
            "messages": [{"role": "user", "content": PLACEHOLDER}],
            "add_generation_prompt": true,
            "tools": null,
            "documents": null,
        });
        for (name, token) in TOKEN_NAMES.into_iter().filter_map(|name| Some((name, token(name)?))) {
            context[name] = token.into();
        }
        let (before, after) =
            render(&template, &context).map_err(|source| RefineError::Template { path, source })?;
        Ok(Self { before, after, end_token: token("eos_token").map(str::to_owned) })
    }
}

/// Jinja is set up as in transformers, but without `strftime_now`: templates then use a fixed date, and
/// results do not depend on the day.
fn render(template: &str, context: &Value) -> std::result::Result<(String, String), Cause> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_fuel(Some(FUEL));
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| -> std::result::Result<String, Error> {
        Err(Error::new(ErrorKind::InvalidOperation, message))
    });
    // Jinja reads every kind of line end as LF.
    let text = jinja.render_str(&template.replace("\r\n", "\n"), Serde(context))?;
    match text.split_once(PLACEHOLDER) {
        Some((before, after)) if !after.contains(PLACEHOLDER) => Ok((before.to_owned(), after.to_owned())),
        _ => Err("it does not show the user's message once and unchanged".into()),
    }
}
