//! Reads the few fields of a SentencePiece model that a tokenizer needs.

use prost::Message;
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

#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<PieceProto>,
    #[prost(message, optional, tag = "2")]
    trainer: Option<TrainerProto>,
    #[prost(message, optional, tag = "3")]
    normalizer: Option<NormalizerProto>,
}

#[derive(Message)]
struct PieceProto {
    #[prost(bytes = "vec", tag = "1")]
    text: Vec<u8>,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(uint64, tag = "3")]
    kind: u64,
}

#[derive(Message)]
struct TrainerProto {
    #[prost(uint64, optional, tag = "3")]
    algorithm: Option<u64>,
}

#[derive(Message)]
struct NormalizerProto {
    #[prost(bytes = "vec", tag = "2")]
    table: Vec<u8>,
}

impl SentencePiece {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let model = ModelProto::decode(bytes).or(Err(CUT_OFF))?;
        // Both follow the pieces, so a file that ends between two pieces lacks them.
        let (trainer, NormalizerProto { table }) = model.trainer.zip(model.normalizer).ok_or(CUT_OFF)?;
        if trainer.algorithm.is_some_and(|algorithm| algorithm != UNIGRAM) {
            return Err("it is not a Unigram model, as those of T5 and Pegasus are".into());
        }
        let normalizer = if table.is_empty() {
            None
        } else {
            check_table(&table).ok_or("its normalisation table is damaged")?;
            Some(Precompiled::from(&table)?)
        };
        let pieces = model.pieces.into_iter().enumerate().map(|(id, piece)| Piece::new(id, piece));
        Ok(Self { pieces: pieces.collect::<Result<_>>()?, normalizer })
    }
}

impl Piece {
    fn new(id: usize, PieceProto { text, score, kind }: PieceProto) -> Result<Self> {
        let text = String::from_utf8(text).ok().filter(|text| !text.is_empty() && score.is_finite());
        let kind = match kind {
            2 => Kind::Unknown,
            3 => Kind::Control,
            _ => Kind::Text,
        };
        Ok(Self {
            text: text.ok_or_else(|| format!("piece {id} lacks UTF-8 text or a finite score"))?,
            score,
            kind,
        })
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
