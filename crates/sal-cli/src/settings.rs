//! The `--config` and `--set` options.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// Changes to a command's settings.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Overrides {
    /// A TOML file of settings.
    #[arg(long, global = true, value_name = "FILE.toml")]
    pub config: Option<PathBuf>,
    /// One setting, such as scp.enabled=false. It wins over --config, and may be repeated.
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

impl Overrides {
    /// `settings` with the file applied, and then each `--set`.
    pub fn apply<T: Serialize + DeserializeOwned>(&self, mut settings: T) -> Result<T> {
        if let Some(path) = &self.config {
            let text = sal_data::read_text(path)?;
            let changed =
                text.parse().map_err(anyhow::Error::from).and_then(|changes| change(&settings, changes));
            settings = changed.with_context(|| path.display().to_string())?;
        }
        for assignment in &self.set {
            let changed = parse(assignment).and_then(|changes| change(&settings, changes));
            settings = changed.with_context(|| format!("--set {assignment}"))?;
        }
        Ok(settings)
    }
}

/// `a.b=1` as a table. A value that is not TOML is a string, so that words need no quotes.
fn parse(assignment: &str) -> Result<Table> {
    let Some((key, text)) = assignment.split_once('=') else { bail!("expected KEY=VALUE") };
    let value = text.trim().parse().unwrap_or_else(|_| Value::String(text.into()));
    let mut parts = key.trim().rsplitn(8, '.').map(str::to_owned);
    let innermost = Table::from_iter([(parts.next().unwrap_or_default(), value)]);
    Ok(parts.fold(innermost, |table, part| Table::from_iter([(part, Value::Table(table))])))
}

fn change<T: Serialize + DeserializeOwned>(settings: &T, changes: Table) -> Result<T> {
    let mut table = Table::try_from(settings)?;
    merge(&mut table, changes);
    serde_path_to_error::deserialize(table)
        .map_err(|error| anyhow!("setting {}: {}", error.path(), error.inner().message()))
}

fn merge(table: &mut Table, changes: Table) {
    for (key, value) in changes {
        match (table.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(changes)) => merge(inner, changes),
            (_, value) => drop(table.insert(key, value)),
        }
    }
}
