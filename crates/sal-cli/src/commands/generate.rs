//! `sal generate`.

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use sal_cli::Progress;
use sal_data::{ModelFiles, Tokenizer, read_lines};
use serde::{Deserialize, Serialize};

use super::Common;

#[derive(clap::Args)]
pub struct Generate {
    /// A Hugging Face model id, or a folder.
    #[arg(long, value_name = "ID_OR_DIR")]
    model: String,
    /// A text file with one input on each line.
    #[arg(long, value_name = "LINES.txt")]
    input: PathBuf,
    /// The most tokens in each output [default: 64].
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    max_new_tokens: usize,
}

impl Generate {
    pub fn run(self, common: &Common) -> Result<()> {
        let settings = common.overrides.apply(Settings { max_new_tokens: 64 })?;
        let max_new_tokens = self.max_new_tokens.unwrap_or(settings.max_new_tokens);
        let (lines, files) = (read_lines(&self.input)?, ModelFiles::open(&self.model)?);
        let (model, tokenizer) = (sal_t5::load(&files, &common.device.open()?)?, Tokenizer::load(&files)?);

        let mut progress = Progress::new("generate", lines.len() as u64);
        let outputs = sal_seq2seq::generate_text(&model, &tokenizer, &lines, max_new_tokens, |done| {
            progress.advance(done)
        })
        .with_context(|| self.input.display().to_string())?;
        drop(progress);
        let mut out = BufWriter::new(stdout());
        for output in outputs {
            writeln!(out, "{}", output.replace(['\n', '\r'], " "))?;
        }
        Ok(out.flush()?)
    }
}
