//! NumPy's arrays and their element types.

use std::borrow::Cow;

use super::document::Span;
use super::{Document, Result, Value, fault, little_endian};

/// NumPy's own limit.
pub(super) const MAX_DIMENSIONS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    /// UTF-32, padded with NULs.
    Text,
    /// Bytes, padded with NULs.
    Bytes,
    Object,
    /// Dates, records and the like, which are an error only if they are read.
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Dtype {
    pub kind: Kind,
    /// Bytes in an element.
    pub size: usize,
    pub big_endian: bool,
}

impl Dtype {
    pub const OTHER: Self = Self { kind: Kind::Other, size: 0, big_endian: false };

    /// From a code such as `<f4`, `U12` or `|O`.
    pub fn parse(code: &str) -> Self {
        let mut letters = code.trim_start_matches(['<', '>', '|', '=']).chars();
        let (kind, size) = match (letters.next(), letters.as_str().parse::<u32>().map(|n| n as usize)) {
            (Some('O'), _) => (Kind::Object, 0),
            (Some('b'), Ok(1)) => (Kind::Bool, 1),
            (Some('i'), Ok(size @ (1 | 2 | 4 | 8))) => (Kind::Signed, size),
            (Some('u'), Ok(size @ (1 | 2 | 4 | 8))) => (Kind::Unsigned, size),
            (Some('f'), Ok(size @ (2 | 4 | 8))) => (Kind::Float, size),
            (Some('U'), Ok(characters)) => (Kind::Text, characters.saturating_mul(4)),
            (Some('S'), Ok(size)) => (Kind::Bytes, size),
            _ => (Kind::Other, 0),
        };
        Self { kind, size, big_endian: code.starts_with('>') }
    }

    pub fn bits(self, bytes: &[u8]) -> u64 {
        let bits = little_endian(bytes);
        if self.big_endian { bits.swap_bytes() >> (64 - 8 * bytes.len()) } else { bits }
    }

    pub fn float(self, bytes: &[u8]) -> f64 {
        let bits = self.bits(bytes);
        match self.size {
            2 => half::f16::from_bits(bits as u16).into(),
            4 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }
}

pub(super) struct Array {
    pub dtype: Dtype,
    pub shape: Box<[usize]>,
    /// Whether the first axis changes fastest in `data`.
    pub fortran: bool,
    /// Bytes, or a list for an array of objects.
    pub data: Value,
}

impl Array {
    pub fn count(&self) -> Result<usize> {
        let count = self.shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len));
        count.map_or_else(|| fault("an array's shape is too large"), Ok)
    }

    /// Fails unless `found` elements of `size` fill the shape.
    pub fn check_size(&self, found: usize, size: usize) -> Result<()> {
        if self.count()?.checked_mul(size) == Some(found) {
            return Ok(());
        }
        fault(format!("an array's data does not fit its shape {:?}", self.shape))
    }

    /// How many elements apart the neighbours along `axis` lie.
    pub fn stride(&self, axis: usize) -> usize {
        // A pickle lists objects with the last axis fastest, whatever the array's order.
        let fortran = self.fortran && self.dtype.kind != Kind::Object;
        let faster = if fortran { &self.shape[..axis] } else { &self.shape[axis + 1..] };
        faster.iter().fold(1, |stride: usize, &len| stride.saturating_mul(len))
    }
}

impl Document {
    /// The bytes of an array that holds no objects.
    pub(super) fn data(&self, array: &Array) -> Result<Cow<'_, [u8]>> {
        if array.dtype.kind == Kind::Other {
            return fault("an array holds neither numbers nor text");
        }
        let data = self.bytes(array.data)?;
        array.check_size(data.len(), array.dtype.size)?;
        Ok(data)
    }

    /// The rows and the width of a matrix of floats. An empty array of one dimension has neither.
    pub(crate) fn matrix_shape(&self, matrix: Value) -> Result<(usize, usize)> {
        match self.array(matrix).map(|array| (array.dtype.kind, &*array.shape)) {
            Some((Kind::Float, &[0])) => Ok((0, 0)),
            Some((Kind::Float, &[rows, width])) if width > 0 || rows == 0 => Ok((rows, width)),
            Some((Kind::Float, shape)) => fault(format!("the array's shape is {shape:?}, not [rows, width]")),
            _ => fault("it is not an array of floats"),
        }
    }

    /// Up to `rows` leading rows of a matrix of floats, one after the other.
    pub(crate) fn matrix(&self, matrix: Value, rows: usize) -> Result<Vec<f32>> {
        let (all, width) = self.matrix_shape(matrix)?;
        let (Some(array), rows @ 1..) = (self.array(matrix), rows.min(all)) else { return Ok(Vec::new()) };
        let Dtype { size, big_endian, .. } = array.dtype;
        let data = match array.data {
            Value::Bytes(span) if !array.fortran => {
                array.check_size(span.len as usize, size)?;
                self.span(Span { len: (rows * width * size) as u32, ..span })?
            }
            _ => self.data(array)?,
        };
        if size == 4 && !big_endian && !array.fortran {
            return Ok(data.as_chunks().0[..rows * width].iter().copied().map(f32::from_le_bytes).collect());
        }
        let (down, across) = (array.stride(0), array.stride(1));
        let value = |index: usize| {
            let at = (index / width * down + index % width * across) * size;
            array.dtype.float(&data[at..at + size]) as f32
        };
        Ok((0..rows * width).map(value).collect())
    }
}
