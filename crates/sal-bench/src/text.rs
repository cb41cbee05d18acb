//! Text in, text out, with a pretrained model.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sal_data::{ModelFiles, Tokenizer, read_lines, write_atomic};
use sal_kernels::Backend;
use sal_seq2seq::search::{EarlyStopping, Search};
use sal_seq2seq::{Model, generate_text};

use crate::Workload;

/// Tokenising, encoding and decoding a file's lines. Each output ends where the model ends it.
#[derive(Clone, Debug, clap::Args)]
pub struct TextSpec {
    /// A T5, PegasusX, Pegasus or BART by Hugging Face id or folder. Its generation config is not used.
    #[arg(long)]
    pub model: String,
    /// A text file with one input on each line.
    #[arg(long)]
    pub input: PathBuf,
    /// Beams for each line. They stop when as many have ended.
    #[arg(long, default_value_t = 1)]
    pub beams: usize,
    /// The most tokens in each output.
    #[arg(long, default_value_t = 32)]
    pub target: usize,
}

struct Work {
    model: Model,
    tokenizer: Tokenizer,
    lines: Vec<String>,
    search: Search,
}

impl TextSpec {
    /// Loads the model and the lines.
    pub fn build(&self, backend: &Backend) -> Result<Box<dyn Workload>> {
        let (lines, files) = (read_lines(&self.input)?, ModelFiles::open(&self.model)?);
        let (num_beams, max_new_tokens) = (self.beams, self.target);
        let search =
            Search { num_beams, max_new_tokens, early_stopping: EarlyStopping::AtOnce, ..Search::default() };
        let (model, tokenizer) = (sal_caption::load_backbone(&files, backend)?, Tokenizer::load(&files)?);
        Ok(Box::new(Work { model, tokenizer, lines, search }))
    }
}

impl Work {
    fn texts(&self) -> Result<Vec<String>> {
        Ok(generate_text(&self.model, &self.tokenizer, &self.lines, &self.search, |_| ())?.concat())
    }
}

impl Workload for Work {
    fn run(&mut self) -> Result<()> {
        self.texts().map(drop)
    }

    fn export(&mut self, dir: &Path) -> Result<()> {
        let texts = self.texts()?;
        Ok(write_atomic(dir.join("texts.json"), |out| Ok(serde_json::to_writer(out, &texts)?))?)
    }
}
