//! The `--config` and `--set` options.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// Changes to a command's settings.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Overrides {
    /// A TOML file of settings. It may be repeated, and later files win.
    #[arg(long, global = true, value_name = "FILE.toml")]
    pub config: Vec<PathBuf>,
    /// One setting, such as scp.enabled=false. It wins over --config, and may be repeated.
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

impl Overrides {
    /// `settings` with each file applied, and then each `--set`.
    pub fn apply<T: Serialize + DeserializeOwned>(&self, mut settings: T) -> Result<T> {
        for path in &self.config {
            settings = apply_toml(&settings, &sal_data::read_text(path)?)
                .with_context(|| path.display().to_string())?;
        }
        for assignment in &self.set {
            let changed = parse(assignment).and_then(|changes| change(&settings, changes));
            settings = changed.with_context(|| format!("--set {assignment}"))?;
        }
        Ok(settings)
    }
}

/// `settings` with a TOML document applied.
pub fn apply_toml<T: Serialize + DeserializeOwned>(settings: &T, text: &str) -> Result<T> {
    change(settings, text.parse()?)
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
