//! What a run is a run of, so that a resumed run can be held to it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};

use crc32c::Crc32cWriter;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A run's settings, and checksums of its data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// By dotted key, each value as JSON text.
    settings: BTreeMap<String, String>,
    data: BTreeMap<String, Data>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Data {
    examples: usize,
    crc32c: u32,
}

impl Identity {
    /// Adds every field of `settings`, under `prefix` unless that is empty.
    pub fn with_settings(mut self, prefix: &str, settings: &impl Serialize) -> io::Result<Self> {
        // Through text, which keeps an f32 as short as the user wrote it.
        self.flatten(prefix, &serde_json::from_slice(&serde_json::to_vec(settings)?)?);
        Ok(self)
    }

    /// Adds a checksum of `examples`. `name` is for messages, such as "training data".
    pub fn with_data(
        mut self,
        name: &str,
        examples: impl IntoIterator<Item = impl Serialize>,
    ) -> io::Result<Self> {
        let mut count = 0;
        let crc32c = checksum(|out| {
            examples.into_iter().try_for_each(|example| {
                count += 1;
                Ok(serde_json::to_writer(&mut *out, &example)?)
            })
        })?;
        self.data.insert(name.into(), Data { examples: count, crc32c });
        Ok(self)
    }

    pub(crate) fn without_settings(mut self, prefix: &str, keys: &[&str]) -> Self {
        keys.iter().for_each(|key| drop(self.settings.remove(&format!("{prefix}.{key}"))));
        self
    }

    fn flatten(&mut self, key: &str, value: &Value) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, value)| {
                self.flatten(format!("{key}.{name}").trim_start_matches('.'), value)
            }),
            Value::Null => {}
            value => drop(self.settings.insert(key.into(), value.to_string())),
        }
    }

    /// How this differs from `earlier`, in words.
    pub(crate) fn changes_from(&self, earlier: &Self) -> Vec<String> {
        let shown = |value: Option<&String>| value.map_or("unset".into(), String::clone);
        let settings = differences(&earlier.settings, &self.settings)
            .map(|(key, was, now)| format!("{key} was {} and is now {}", shown(was), shown(now)));
        let count = |data: Option<&Data>| data.map_or(0, |data| data.examples);
        let data =
            differences(&earlier.data, &self.data).map(|(name, was, now)| match (count(was), count(now)) {
                (was, now) if was == now => format!("the {name} changed"),
                (was, now) => format!("the {name} changed, from {was} examples to {now}"),
            });
        settings.chain(data).collect()
    }
}

fn differences<'a, T: PartialEq>(
    earlier: &'a BTreeMap<String, T>,
    later: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (&'a String, Option<&'a T>, Option<&'a T>)> {
    let keys: BTreeSet<_> = earlier.keys().chain(later.keys()).collect();
    keys.into_iter().map(|key| (key, earlier.get(key), later.get(key))).filter(|(_, was, now)| was != now)
}

/// The CRC-32C of what `write` writes.
pub(crate) fn checksum(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<u32> {
    let mut out = BufWriter::with_capacity(1 << 18, Crc32cWriter::new(io::sink()));
    write(&mut out)?;
    Ok(out.into_inner()?.crc32c())
}
