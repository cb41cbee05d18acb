//! Question and image ids.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{DataError, IdList, Result, Subject};

/// From 2^53 on, a float no longer tells neighbouring integers apart.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

/// A question or image id, which a file may hold as a JSON number or a string.
///
/// `7`, `7.0` and `"7"` are the same id. A string is never parsed, so `"007"` and `"1e3"` are neither 7
/// nor 1000. An id is written back in the form it was read in.
///
/// ```
/// use sal_data::Id;
///
/// let ids: Vec<Id> = serde_json::from_str(r#"[7, 7.0, "7", "007"]"#)?;
/// assert!(ids[0] == ids[1] && ids[1] == ids[2] && ids[2] != ids[3]);
/// assert_eq!(serde_json::to_string(&ids)?, r#"[7,7.0,"7","007"]"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone)]
pub struct Id {
    text: Box<str>,
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Text,
    Unsigned(u64),
    Signed(i64),
    Float(f64),
}

impl Id {
    /// The text by which ids are compared: a string as it is, a number as its decimal digits.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl From<u64> for Id {
    fn from(number: u64) -> Self {
        Self { text: number.to_string().into(), form: Form::Unsigned(number) }
    }
}

impl From<String> for Id {
    fn from(text: String) -> Self {
        Self { text: text.into(), form: Form::Text }
    }
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        Self { text: text.into(), form: Form::Text }
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.text.into()
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Id {}

impl Hash for Id {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Id({:?})", self.text)
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self.form {
            Form::Text => serializer.serialize_str(&self.text),
            Form::Unsigned(number) => serializer.serialize_u64(number),
            Form::Signed(number) => serializer.serialize_i64(number),
            Form::Float(number) => serializer.serialize_f64(number),
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(IdVisitor)
    }
}

struct IdVisitor;

impl Visitor<'_> for IdVisitor {
    type Value = Id;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an id: a whole number, or a string that is not blank")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> std::result::Result<Id, E> {
        Ok(number.into())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> std::result::Result<Id, E> {
        Ok(Id { text: number.to_string().into(), form: Form::Signed(number) })
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> std::result::Result<Id, E> {
        if number.fract() != 0.0 {
            return Err(E::invalid_value(de::Unexpected::Float(number), &self));
        }
        if number.abs() >= EXACT_FLOATS {
            return Err(E::custom(format!("the id {number:e} has lost digits; write it as a string")));
        }
        Ok(Id { text: (number as i64).to_string().into(), form: Form::Float(number) })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Id, E> {
        if text.trim().is_empty() {
            return Err(E::invalid_value(de::Unexpected::Str(text), &self));
        }
        Ok(text.into())
    }
}

/// Refuses a file that has no entries, or more than one for some id.
pub(crate) fn check_ids<'a>(
    path: &Path,
    what: &'static str,
    subject: Subject,
    ids: impl ExactSizeIterator<Item = &'a Id>,
) -> Result<()> {
    if ids.len() == 0 {
        return Err(DataError::Empty { path: path.into(), what });
    }
    let mut seen: HashMap<&Id, usize> = HashMap::with_capacity(ids.len());
    let repeated = ids.filter(|&id| *seen.entry(id).and_modify(|n| *n += 1).or_insert(1) == 2);
    IdList::new(subject, repeated).refuse(|ids| DataError::RepeatedIds { path: path.into(), ids })
}

/// Puts one file's predictions in the order of another file's ids. Neither file may repeat an id.
pub(crate) fn align(
    subject: Subject,
    (predictions, predicted): (&Path, impl Iterator<Item = (Id, String)>),
    (annotations, wanted): (&Path, &[Id]),
) -> Result<Vec<String>> {
    let places: HashMap<&Id, usize> = wanted.iter().zip(0..).collect();
    let (mut aligned, mut extra) = (vec![None; wanted.len()], Vec::new());
    for (id, text) in predicted {
        match places.get(&id) {
            Some(&place) => aligned[place] = Some(text),
            None => extra.push(id),
        }
    }
    let missing = wanted.iter().zip(&aligned).filter(|(_, text)| text.is_none()).map(|(id, _)| id);
    let missing = IdList::new(subject, missing);
    if missing.ids.is_empty() && extra.is_empty() {
        return Ok(aligned.into_iter().flatten().collect());
    }
    Err(DataError::Mismatch {
        predictions: predictions.into(),
        annotations: annotations.into(),
        missing,
        extra: IdList { subject, ids: extra.into() },
    })
}
