//! Reads the few fields of a SentencePiece model that a tokenizer needs.
//!
//! The file is a protocol buffer: a list of fields, each a number, a wire type and a value.

use tokenizers::normalizers::Precompiled;

use crate::error::Cause;

type Result<T> = std::result::Result<T, Cause>;

const CUT_OFF: &str = "it is cut off, or is no SentencePiece model";
const UNIGRAM: u64 = 1;

pub(super) struct SentencePiece {
    /// In the order of their ids.
    pub pieces: Vec<Piece>,
    /// The table of character replacements, unless the model leaves text as it is.
    pub normalizer: Option<Precompiled>,
}

pub(super) struct Piece {
    pub text: String,
    pub score: f32,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Text,
    Unknown,
    Control,
}

impl SentencePiece {
    pub(super) fn parse(mut bytes: &[u8]) -> Result<Self> {
        let (mut pieces, mut trainer, mut normalizer) = (Vec::new(), None, None);
        while let Some(field) = next_field(&mut bytes)? {
            match field {
                (1, Field::Bytes(piece)) => pieces.push(Piece::parse(piece, pieces.len())?),
                (2, Field::Bytes(message)) => trainer = Some(message),
                (3, Field::Bytes(message)) => normalizer = Some(message),
                _ => {}
            }
        }
        // Both follow the pieces, so a file that ends between two pieces lacks them.
        let (trainer, normalizer) = trainer.zip(normalizer).ok_or(CUT_OFF)?;
        if matches!(find_field(trainer, 3)?, Some(Field::Integer(algorithm)) if algorithm != UNIGRAM) {
            return Err("it is not a Unigram model, as those of T5 and Pegasus are".into());
        }
        let normalizer = match find_field(normalizer, 2)? {
            Some(Field::Bytes(table)) if !table.is_empty() => {
                check_table(table).ok_or("its normalisation table is damaged")?;
                Some(Precompiled::from(table)?)
            }
            _ => None,
        };
        Ok(Self { pieces, normalizer })
    }
}

impl Piece {
    fn parse(mut bytes: &[u8], id: usize) -> Result<Self> {
        let (mut text, mut score, mut kind) = ("", 0.0, Kind::Text);
        while let Some(field) = next_field(&mut bytes)? {
            match field {
                (1, Field::Bytes(name)) => text = str::from_utf8(name).unwrap_or_default(),
                (2, Field::Float(value)) => score = value,
                (3, Field::Integer(2)) => kind = Kind::Unknown,
                (3, Field::Integer(3)) => kind = Kind::Control,
                _ => {}
            }
        }
        if text.is_empty() || !score.is_finite() {
            return Err(format!("piece {id} lacks UTF-8 text or a finite score").into());
        }
        Ok(Self { text: text.to_owned(), score, kind })
    }
}

/// `Precompiled` indexes its table unchecked. The table is a byte count, a double-array trie of that size in
/// blocks of 256 units, and the replacement strings. Every link must stay in the trie, and every leaf must
/// point at a character.
fn check_table(table: &[u8]) -> Option<()> {
    let (size, rest) = table.split_first_chunk()?;
    let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
    let replacements = str::from_utf8(replacements).ok()?;
    if trie.is_empty() || trie.len() % 1024 != 0 {
        return None;
    }
    let units = trie.as_chunks().0;
    for (at, unit) in units.iter().map(|&unit| u32::from_le_bytes(unit) as usize).enumerate() {
        let (is_leaf, has_leaf) = (at > 0 && unit >> 31 == 1, unit & 0x100 != 0);
        if !is_leaf {
            let offset = (unit >> 10) << if unit & 0x200 == 0 { 0 } else { 8 };
            let child = u32::from_le_bytes(*units.get(at ^ offset)?) as usize;
            if has_leaf && !replacements.is_char_boundary(child & 0x7fff_ffff) {
                return None;
            }
        }
    }
    Some(())
}

enum Field<'a> {
    Integer(u64),
    Float(f32),
    Bytes(&'a [u8]),
    Other,
}

fn find_field(mut message: &[u8], number: u64) -> Result<Option<Field<'_>>> {
    while let Some((found, field)) = next_field(&mut message)? {
        if found == number {
            return Ok(Some(field));
        }
    }
    Ok(None)
}

fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<Option<(u64, Field<'a>)>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let key = varint(bytes)?;
    let field = match key & 7 {
        0 => Field::Integer(varint(bytes)?),
        1 => bytes.split_off(..8).map(|_| Field::Other).ok_or(CUT_OFF)?,
        2 => {
            let length = usize::try_from(varint(bytes)?)?;
            Field::Bytes(bytes.split_off(..length).ok_or(CUT_OFF)?)
        }
        5 => Field::Float(f32::from_le_bytes(bytes.split_off(..4).ok_or(CUT_OFF)?.try_into()?)),
        _ => return Err(CUT_OFF.into()),
    };
    Ok(Some((key >> 3, field)))
}

/// Seven bits a byte, lowest first; the top bit says that more follow.
fn varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first().ok_or(CUT_OFF)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(CUT_OFF.into())
}
