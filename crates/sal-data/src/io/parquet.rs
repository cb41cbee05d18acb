//! Chosen columns of a Parquet file, as records. The other columns, such as images, are never read.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::thread;

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::{ParquetError, Result as Decoded};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::Value;

use super::walk;
use crate::{DataError, MAX_FILE_BYTES, Result};

pub(super) const MAGIC: &[u8] = b"PAR1";
/// Repeats take next to no room in a file, so its size sets no bound on what it holds.
const MAX_VALUES: u64 = 100_000_000;
const MAX_FOOTER: u32 = 16 << 20;
/// The library recurses once for each level of a schema, and a level takes five bytes or more.
const STACK_PER_FOOTER_BYTE: usize = 256;

/// Reads `validation-00000-of-00003.parquet` and its fellows as one file.
pub(super) fn read_shards<T: DeserializeOwned + Send>(folder: &Path, columns: &[&str]) -> Result<Vec<T>> {
    let shards = walk::files(folder, &["parquet"])?;
    let split = |name: &str| {
        let stem = name.rsplit_once("-of-").map_or(&name[..name.len() - ".parquet".len()], |(stem, _)| stem);
        stem.replace(|c: char| c.is_ascii_digit(), "")
    };
    let Some((first, _)) = shards.first() else {
        return Err(DataError::format(folder, "it is a folder, and has no Parquet files"));
    };
    if let Some((other, _)) = shards.iter().find(|(name, _)| split(name) != split(first)) {
        return Err(DataError::format(folder, format!("{first} and {other} are not shards of one split")));
    }
    let stated = first.rsplit_once("-of-").and_then(|(_, rest)| rest.split(['-', '.']).next()?.parse().ok());
    if let Some(stated) = stated.filter(|&stated: &usize| stated != shards.len()) {
        return Err(DataError::format(folder, format!("it has {} of {stated} shards", shards.len())));
    }
    let mut rows = Vec::new();
    for (_, path) in &shards {
        rows.extend(read(path, columns)?);
    }
    Ok(rows)
}

pub(super) fn read<T: DeserializeOwned + Send>(path: &Path, columns: &[&str]) -> Result<Vec<T>> {
    let failed = |source| DataError::Read { path: path.into(), source };
    let mut file = File::open(path).map_err(failed)?;
    let mut tail = [[0; 4]; 2];
    if file.seek(SeekFrom::End(-8)).and_then(|_| file.read_exact(tail.as_flattened_mut())).is_err()
        || tail[1] != MAGIC
    {
        return Err(DataError::format(path, "the Parquet file is cut off"));
    }
    let footer @ ..=MAX_FOOTER = u32::from_le_bytes(tail[0]) else {
        return Err(DataError::format(path, "its Parquet footer is larger than the limit of 16 MiB"));
    };
    // The library asserts some things about its input. On a thread of its own, that ends only the thread.
    let builder = thread::Builder::new().stack_size((2 << 20) + footer as usize * STACK_PER_FOOTER_BYTE);
    let outcome = thread::scope(|scope| Ok(builder.spawn_scoped(scope, || rows(file, columns))?.join()));
    match outcome.map_err(failed)? {
        Ok(Ok(rows)) => Ok(rows),
        Ok(Err(ParquetError::General(problem))) => Err(DataError::format(path, problem)),
        Ok(Err(error)) => Err(DataError::format(path, format!("the Parquet file is damaged: {error}"))),
        Err(_) => Err(DataError::format(path, "the Parquet file is damaged")),
    }
}

fn refuse<T>(problem: impl Into<String>) -> Decoded<T> {
    Err(ParquetError::General(problem.into()))
}

fn rows<T: DeserializeOwned>(file: File, wanted: &[&str]) -> Decoded<Vec<T>> {
    let file = SerializedFileReader::new(file)?;
    let schema = file.metadata().file_metadata().schema_descr();
    let name = |leaf: usize| schema.get_column_root(leaf).name();
    let leaves: Vec<usize> = (0..schema.num_columns()).filter(|&leaf| wanted.contains(&name(leaf))).collect();
    let chunks = || {
        file.metadata().row_groups().iter().flat_map(|group| leaves.iter().map(|&leaf| group.column(leaf)))
    };
    if leaves.is_empty() {
        return refuse(format!("it has no column `{}`", wanted[0]));
    }
    if chunks().fold(0, |sum: u64, chunk| sum.saturating_add(chunk.num_values() as u64)) > MAX_VALUES {
        return refuse("its columns hold more than the limit of 100 million values");
    }

    let (mut rows, mut text_left) = (Vec::new(), MAX_FILE_BYTES);
    for group in 0..file.num_row_groups() {
        let group = file.get_row_group(group)?;
        let mut columns = Vec::new();
        for &leaf in &leaves {
            let cells = column(&*group, leaf, &mut text_left).or_else(|error| match error {
                ParquetError::General(problem) | ParquetError::NYI(problem) => {
                    refuse(format!("column `{}`: {problem}", name(leaf)))
                }
                error => Err(error),
            })?;
            columns.push((name(leaf), cells.into_iter()));
        }
        for _ in 0..group.metadata().num_rows() {
            let fields = columns.iter_mut().map(|(name, cells)| (*name, cells.next().unwrap_or_default()));
            match serde_path_to_error::deserialize(MapDeserializer::new(fields)) {
                Ok(row) => rows.push(row),
                Err(error) => return refuse(format!("row {}: {error}", rows.len())),
            }
        }
    }
    Ok(rows)
}

/// One cell for each row of the group.
fn column(group: &dyn RowGroupReader, leaf: usize, text_left: &mut u64) -> Decoded<Vec<Value>> {
    let chunk = group.metadata().column(leaf);
    let pages = Counted { pages: group.get_column_page_reader(leaf)?, left: chunk.num_values() as u64 };
    let about = chunk.column_descr();
    let cells = match get_column_reader(chunk.column_descr_ptr(), Box::new(pages)) {
        ColumnReader::Int32ColumnReader(reader) => cells(reader, about, numbers)?,
        ColumnReader::Int64ColumnReader(reader) => cells(reader, about, numbers)?,
        ColumnReader::FloatColumnReader(reader) => cells(reader, about, numbers)?,
        ColumnReader::DoubleColumnReader(reader) => cells(reader, about, numbers)?,
        ColumnReader::ByteArrayColumnReader(reader) => {
            cells(reader, about, |values| texts(values, text_left))?
        }
        _ => return refuse("it holds neither numbers nor text"),
    };
    if cells.len() as i64 != group.metadata().num_rows() {
        return refuse(format!("it has {} rows of {}", cells.len(), group.metadata().num_rows()));
    }
    Ok(cells)
}

fn numbers<N: Into<Value>>(values: Vec<N>) -> Decoded<Vec<Value>> {
    Ok(values.into_iter().map(Into::into).collect())
}

fn texts(values: Vec<ByteArray>, left: &mut u64) -> Decoded<Vec<Value>> {
    // Up to here, repeats share their bytes.
    let Some(rest) = left.checked_sub(values.iter().map(|value| value.len() as u64).sum()) else {
        return refuse("the text expands to more than the limit of 4 GiB");
    };
    *left = rest;
    values.iter().map(|value| value.as_utf8().map(Value::from)).collect()
}

/// Puts a column's values, which leave out nulls and know no lists, back into rows.
fn cells<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    about: &ColumnDescriptor,
    convert: impl FnOnce(Vec<T::T>) -> Decoded<Vec<Value>>,
) -> Decoded<Vec<Value>> {
    if about.max_rep_level() > 1 {
        return refuse("it holds lists of lists");
    }
    let (mut defined, mut repeated, mut values) = (Vec::new(), Vec::new(), Vec::new());
    while reader.read_records(4096, Some(&mut defined), Some(&mut repeated), &mut values)?.2 > 0 {}
    let mut values = convert(values)?.into_iter();
    if about.max_def_level() == 0 {
        return Ok(values.collect());
    }
    let mut cells = Vec::new();
    for (index, &level) in defined.iter().enumerate() {
        let value = if level == about.max_def_level() { values.next() } else { None }.unwrap_or_default();
        // The level at which a list has an item. One less is an empty list, and less still a null.
        let item = about.repeated_ancestor_def_level();
        match (repeated.get(index), cells.last_mut()) {
            (None, _) => cells.push(value),
            (Some(0), _) if level >= item => cells.push(Value::Array(vec![value])),
            (Some(0), _) => {
                cells.push(if level == item - 1 { Value::Array(Vec::new()) } else { Value::Null })
            }
            (Some(_), Some(Value::Array(list))) => list.push(value),
            (Some(_), _) => return refuse("a list is damaged"),
        }
    }
    Ok(cells)
}

/// Pages that hold no more values than the footer says. The library makes room for whatever a page claims.
struct Counted {
    pages: Box<dyn PageReader>,
    left: u64,
}

impl PageReader for Counted {
    fn get_next_page(&mut self) -> Decoded<Option<Page>> {
        let Some(page) = self.pages.get_next_page()? else { return Ok(None) };
        let count = u64::from(page.num_values());
        match self.left.checked_sub(count) {
            Some(left) if page.is_data_page() => self.left = left,
            _ if page.is_dictionary_page() && count <= page.buffer().len() as u64 => {}
            _ => return refuse("a page is damaged"),
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Decoded<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Decoded<()> {
        self.pages.skip_next_page()
    }
}

impl Iterator for Counted {
    type Item = Decoded<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
