//! The names of a detector's classes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::boxes::Checked;
use crate::io::json::parse;
use crate::{DataError, Lines, Result, read_text};

/// The label of every object whose class has no name.
pub(super) const UNNAMED: &str = "object";
/// The Visual Genome detectors' classes, which some files number from 0, and others from 1 after the
/// background.
const VISUAL_GENOME_CLASSES: usize = 1600;

#[derive(Debug)]
pub(crate) struct Labels {
    path: PathBuf,
    names: BTreeMap<usize, String>,
    /// Whether the file states each name's number outright.
    numbered: bool,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a list of names, names by number, or `categories` with `id` and `name`"
)]
enum Json {
    List(Vec<String>),
    Categories { categories: Vec<Category> },
    Numbered(BTreeMap<String, String>),
}

#[derive(Deserialize)]
struct Category {
    id: usize,
    name: String,
}

impl Labels {
    /// Reads a name on each line, or JSON.
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let json = if text.trim_start().starts_with(['[', '{']) { Some(parse(path, &text)?) } else { None };
        let numbered = matches!(json, Some(Json::Numbered(_)));
        let names: Vec<(usize, String)> = match json {
            Some(Json::List(names)) => names.into_iter().enumerate().collect(),
            Some(Json::Categories { categories }) => {
                categories.into_iter().map(|Category { id, name }| (id, name)).collect()
            }
            Some(Json::Numbered(names)) => {
                let number = |(key, name): (String, String)| match key.parse() {
                    Ok(class) => Ok((class, name)),
                    Err(_) => Err(DataError::format(path, format!("{key:?} is not a class's number"))),
                };
                names.into_iter().map(number).collect::<Result<_>>()?
            }
            None => {
                let lines = Lines::new(path, text.as_bytes()).map(|line| Ok(line?.trim().to_owned()));
                let mut lines = lines.collect::<Result<Vec<_>>>()?;
                while lines.pop_if(|line| line.is_empty()).is_some() {}
                // Whether such a line counts would decide the number of every name after it.
                if let Some(blank) = lines.iter().position(String::is_empty) {
                    return Err(DataError::format(
                        path,
                        format!("line {} is blank; each line names a class", blank + 1),
                    ));
                }
                lines.into_iter().enumerate().collect()
            }
        };
        let (count, names) = (names.len(), BTreeMap::from_iter(names));
        match names.len() {
            0 => Err(DataError::Empty { path: path.into(), what: "labels" }),
            distinct if distinct < count => Err(DataError::format(path, "two names have the same number")),
            _ => Ok(Self { path: path.into(), names, numbered }),
        }
    }

    /// Names `classes`. `scored` is how many classes the detector gave scores for, if the record tells.
    pub(super) fn name(&self, classes: &[usize], scored: Option<usize>) -> Checked<Vec<String>> {
        let (path, count) = (self.path.display(), self.names.len());
        let first = self.names.get(&0);
        let has_background =
            first.is_some_and(|name| name.trim_matches('_').eq_ignore_ascii_case("background"));
        // What to add to a class to get the number of its name.
        let shift = match scored {
            _ if self.numbered || first.is_none() => 0,
            Some(scored) if scored == count => 0,
            Some(scored) if scored == count + 1 && !has_background => -1,
            Some(scored) if scored + 1 == count && has_background => 1,
            Some(scored) => return Err(format!("has scores for {scored} classes, but {path} names {count}")),
            None if count == VISUAL_GENOME_CLASSES && !has_background => {
                return Err(format!(
                    "does not say whether class 0 is the background or the first name in {path}; for the \
                     background, as in TAP's files, list `background` first; else number the names in JSON, \
                     as {{\"0\": \"name\"}}"
                ));
            }
            None => 0,
        };
        let name = |&class: &usize| match class.checked_add_signed(shift) {
            None if class == 0 => Ok("background".to_owned()),
            number => {
                let name = number.and_then(|number| self.names.get(&number));
                name.cloned()
                    .ok_or_else(|| format!("has an object of class {class}, which {path} does not name"))
            }
        };
        classes.iter().map(name).collect()
    }
}
