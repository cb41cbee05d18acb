//! The values in a pickle or a NumPy file.
//!
//! Containers live in one table and are named by their index, so a value that is shared, or that contains
//! itself, costs nothing until it is read. Strings and arrays stay in the source until then.

use std::borrow::Cow;
use std::cell::Cell;

use super::array::{Array, Dtype};
use super::pickle::Global;
use super::{Result, Source, fault, npy, pickle};

/// The most bytes in one pickle or NumPy file.
const MAX_BYTES: u64 = u32::MAX as u64;
/// Reading may yield this many times the source's size, on top of `FREE_BYTES`. Shared values are
/// copied for each use, so without a limit a few hundred bytes could stand for terabytes.
const MAX_EXPANSION: u64 = 64;
const FREE_BYTES: u64 = 16 << 20;

/// Where some bytes lie in the source.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub(super) at: u32,
    pub(super) len: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Value {
    None,
    Bool(bool),
    Int(i64),
    /// A whole number of more than 64 bits.
    Huge,
    Float(f64),
    Text(Span),
    /// Bytes, or a string of Python 2.
    Bytes(Span),
    /// Bytes as protocol 2 has them: UTF-8 text with a character for each byte.
    Latin1(Span),
    Global(Global),
    Dtype(u32),
    Array(u32),
    /// A list, a tuple or a set.
    List(u32),
    /// A list whose items are keys and values in turn.
    Dict(u32),
}

/// What the indices in [`Value`] refer to.
#[derive(Default)]
pub(super) struct Tables {
    pub lists: Vec<Vec<Value>>,
    pub dtypes: Vec<Dtype>,
    pub arrays: Vec<Array>,
}

impl Tables {
    pub fn add_list(&mut self, items: Vec<Value>) -> u32 {
        self.lists.push(items);
        self.lists.len() as u32 - 1
    }

    pub fn add_array(&mut self, array: Array) -> Value {
        self.arrays.push(array);
        Value::Array(self.arrays.len() as u32 - 1)
    }
}

pub(crate) struct Document {
    pub(super) source: Source,
    pub(super) tables: Tables,
    root: Value,
    budget: Cell<u64>,
}

impl Document {
    /// Whether a file that starts with these bytes is a NumPy file or a pickle.
    pub(crate) fn recognises(start: &[u8]) -> bool {
        start.starts_with(npy::MAGIC) || start.starts_with(&[pickle::PROTO])
    }

    pub(crate) fn parse(source: Source) -> Result<Self> {
        if source.len() > MAX_BYTES {
            return fault("it is larger than the limit of 4 GiB");
        }
        let mut tables = Tables::default();
        let root = if source.starts_with(npy::MAGIC) {
            npy::parse(&source, &mut tables)?
        } else if source.starts_with(&[pickle::PROTO]) {
            pickle::parse(&source, 0, &mut tables)?
        } else {
            return fault("it is neither a NumPy file nor a pickle of protocol 2 to 5");
        };
        let budget = Cell::new(FREE_BYTES + MAX_EXPANSION * source.len());
        Ok(Self { source, tables, root, budget })
    }

    /// The outermost value, without the array of no dimensions that `numpy.save` puts around a dict.
    pub(crate) fn root(&self) -> Value {
        match self.objects(self.root) {
            Some(([], &[only])) => only,
            _ => self.root,
        }
    }

    /// The value under `key`, unless `dict` is no dict, lacks the key or has `None` there.
    pub(crate) fn get(&self, dict: Value, key: &str) -> Result<Option<Value>> {
        let Value::Dict(dict) = dict else { return Ok(None) };
        for pair in self.list(dict).rchunks_exact(2) {
            if let Value::Text(name) | Value::Bytes(name) = pair[0]
                && name.len as usize == key.len()
                && *self.span(name)? == *key.as_bytes()
            {
                return Ok(Some(pair[1]).filter(|value| !matches!(value, Value::None)));
            }
        }
        Ok(None)
    }

    /// The items of a list, or of an array of objects with one dimension.
    pub(crate) fn items(&self, value: Value) -> Option<&[Value]> {
        match (value, self.objects(value)) {
            (Value::List(list), _) => Some(self.list(list)),
            (_, Some((&[len], items))) if len == items.len() => Some(items),
            _ => None,
        }
    }

    pub(super) fn array(&self, value: Value) -> Option<&Array> {
        let Value::Array(array) = value else { return None };
        Some(&self.tables.arrays[array as usize])
    }

    fn objects(&self, value: Value) -> Option<(&[usize], &[Value])> {
        let array = self.array(value)?;
        let Value::List(items) = array.data else { return None };
        Some((&array.shape, self.list(items)))
    }

    pub(super) fn list(&self, index: u32) -> &[Value] {
        &self.tables.lists[index as usize]
    }

    /// Counts bytes that were read against the limit on expansion.
    pub(super) fn spend(&self, bytes: u64) -> Result<()> {
        let Some(left) = self.budget.get().checked_sub(bytes) else {
            return fault(format!("its shared values expand to more than {MAX_EXPANSION} times its size"));
        };
        self.budget.set(left);
        Ok(())
    }

    pub(super) fn span(&self, span: Span) -> Result<Cow<'_, [u8]>> {
        self.spend(span.len.into())?;
        self.source.read(span.at.into(), span.len.into())
    }

    /// The content of `Bytes` or `Latin1`.
    pub(super) fn bytes(&self, value: Value) -> Result<Cow<'_, [u8]>> {
        match value {
            Value::Bytes(span) => self.span(span),
            Value::Latin1(span) => {
                let text = self.span(span)?;
                let bytes: std::result::Result<_, _> = utf8(&text)?.chars().map(u8::try_from).collect();
                bytes.map(Cow::Owned).or_else(|_| fault("some bytes are not valid Latin-1"))
            }
            _ => fault("an array has no data"),
        }
    }
}

pub(super) fn utf8(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).or_else(|_| fault("a string is not valid UTF-8"))
}
