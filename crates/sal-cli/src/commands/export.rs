//! `sal export`.

use std::path::PathBuf;

use anyhow::Result;
use sal_data::ModelFiles;

use super::{Common, NoSettings};

#[derive(clap::Args)]
pub struct Export {
    /// A run's folder, or one of its checkpoints.
    #[arg(long, value_name = "DIR")]
    model: String,
    /// A new or empty folder. SaL's own weights go in sal.safetensors, beside the backbone's.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Export {
    pub fn run(self, common: &Common) -> Result<()> {
        common.overrides.apply(NoSettings {})?;
        sal_seq2seq::folder::export(&ModelFiles::open(&self.model)?, &self.out)?;
        eprintln!("wrote {}", self.out.display());
        Ok(())
    }
}
