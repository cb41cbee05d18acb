//! NumPy's `.npy` files: a short header, then the elements or, for an array of objects, a pickle.

use std::io::{self, Write};

use super::array::{Array, Dtype, Kind, MAX_DIMENSIONS};
use super::document::{Span, Tables, utf8};
use super::{Result, Source, Value, fault, little_endian, pickle};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER: u64 = 1 << 16;

pub(super) fn parse(source: &Source, tables: &mut Tables) -> Result<Value> {
    let width = match source.read(6, 1)?[0] {
        1 => 2,
        2 | 3 => 4,
        version => return fault(format!("version {version} of NumPy's format is unknown")),
    };
    let len = little_endian(&source.read(8, width)?);
    if len > MAX_HEADER {
        return fault("its header is larger than the limit of 64 KiB");
    }
    let Some(mut array) = header(utf8(&source.read(8 + width, len)?)?) else {
        return fault("its header describes no array of numbers, text or objects");
    };
    let start = 8 + width + len;
    if array.dtype.kind == Kind::Object {
        return pickle::parse(source, start, tables);
    }
    let len = (array.count()? as u64).saturating_mul(array.dtype.size as u64);
    source.check(start, len)?;
    array.data = Value::Bytes(Span { at: start as u32, len: len as u32 });
    Ok(tables.add_array(array))
}

/// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (3, 2048), }`.
fn header(text: &str) -> Option<Array> {
    let text = text.replace('"', "'");
    let field = |name: &str| Some(text.split_once(name)?.1.trim_start().strip_prefix(':')?.trim_start());
    let dtype = Dtype::parse(field("'descr'")?.strip_prefix('\'')?.split_once('\'')?.0);
    let fortran = field("'fortran_order'")?.split([',', '}']).next()?.trim();
    let lengths = field("'shape'")?.strip_prefix('(')?.split_once(')')?.0.trim().split_terminator(',');
    // Python 2 puts an `L` after a long integer.
    let shape: Box<[usize]> =
        lengths.map(|len| len.trim().trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    (dtype.kind != Kind::Other && shape.len() <= MAX_DIMENSIONS && ["True", "False"].contains(&fortran))
        .then_some(Array { dtype, shape, fortran: fortran == "True", data: Value::None })
}

/// Writes a matrix as `numpy.save` does.
pub(crate) fn write(out: &mut dyn Write, rows: usize, width: usize, values: &[f32]) -> io::Result<()> {
    // With the ten bytes before it, the header ends at byte 128.
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width}), }}");
    let mut bytes = [MAGIC, &[1, 0, 118, 0], format!("{header:<117}\n").as_bytes()].concat();
    bytes.extend(values.iter().flat_map(|value| value.to_le_bytes()));
    out.write_all(&bytes)
}
