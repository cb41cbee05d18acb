//! Which keys each query sees.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use candle_core::{Result, bail};

use super::cuda::Tiles;

/// A run of queries and the one or two runs of keys that they attend to, in one softmax.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// Rows of the queries.
    pub queries: Range<usize>,
    /// Rows of the keys. The second run may be empty, and lies after the first.
    pub keys: [Range<usize>; 2],
}

impl Span {
    /// With one run of keys.
    pub fn new(queries: Range<usize>, keys: Range<usize>) -> Self {
        let none = keys.end..keys.end;
        Self { queries, keys: [keys, none] }
    }

    /// From the first key to the last.
    fn hull(&self) -> Range<usize> {
        self.keys[0].start..self.keys[usize::from(!self.keys[1].is_empty())].end
    }

    /// In a causal layout, query `q` sees keys up to and including `q + lead`.
    pub(super) fn lead(&self) -> isize {
        self.keys[0].end as isize - self.queries.end as isize
    }
}

/// Spans that share keys with each other and with no other span, so that one task can own the keys'
/// gradients.
#[derive(Debug)]
pub(super) struct Group {
    pub keys: Range<usize>,
    pub spans: Vec<Span>,
}

/// The spans of a packed batch. Several may share keys. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Layout(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    spans: Vec<Span>,
    groups: Vec<Group>,
    queries: usize,
    keys: usize,
    causal: bool,
    /// For CUDA: by queries and by keys.
    tiles: [OnceLock<Tiles>; 2],
}

impl Layout {
    /// The spans' queries must follow each other from row 0, and their keys lie within `keys` rows.
    ///
    /// If `causal`, a span has one run of keys, whose last ones are the queries' own: each query sees
    /// the keys up to and including its own.
    pub fn new(spans: Vec<Span>, keys: usize, causal: bool) -> Result<Self> {
        let mut queries = 0;
        for span in &spans {
            let [first, second] = &span.keys;
            if span.queries.start != queries || span.queries.is_empty() {
                bail!("{span:?} must have queries, starting at row {queries}");
            }
            if first.is_empty() || span.hull().end > keys || (!second.is_empty() && second.start < first.end)
            {
                bail!("{span:?} must have keys, in order, within {keys} rows");
            }
            if causal && (!second.is_empty() || first.len() < span.queries.len()) {
                bail!("{span:?} is causal, so it must have one run of keys, no shorter than its queries");
            }
            queries = span.queries.end;
        }
        if spans.is_empty() {
            bail!("attention needs at least one sequence");
        }
        Ok(Self(Arc::new(Parts {
            groups: groups(&spans),
            spans,
            queries,
            keys,
            causal,
            tiles: Default::default(),
        })))
    }

    /// Self-attention within each of these packed sequences.
    pub fn within(lengths: &[usize], causal: bool) -> Result<Self> {
        let mut end = 0;
        let spans = lengths.iter().map(|length| {
            end += length;
            Span::new(end - length..end, end - length..end)
        });
        Self::new(spans.collect(), lengths.iter().sum(), causal)
    }

    /// The spans, in the queries' order.
    pub fn spans(&self) -> &[Span] {
        &self.0.spans
    }

    /// The rows of the queries.
    pub fn queries(&self) -> usize {
        self.0.queries
    }

    /// The rows of the keys.
    pub fn keys(&self) -> usize {
        self.0.keys
    }

    /// Whether a query sees only keys up to its own.
    pub fn causal(&self) -> bool {
        self.0.causal
    }

    pub(crate) fn query_tiles(&self) -> &Tiles {
        self.0.tiles[0].get_or_init(|| Tiles::of_queries(self))
    }

    pub(super) fn key_tiles(&self) -> &Tiles {
        self.0.tiles[1].get_or_init(|| Tiles::of_keys(self))
    }

    pub(super) fn groups(&self) -> &[Group] {
        &self.0.groups
    }
}

fn groups(spans: &[Span]) -> Vec<Group> {
    let mut sorted: Vec<&Span> = spans.iter().collect();
    sorted.sort_by_key(|span| span.hull().start);
    let mut groups: Vec<Group> = Vec::new();
    for span in sorted {
        match groups.last_mut() {
            Some(group) if span.hull().start < group.keys.end => {
                group.keys.end = group.keys.end.max(span.hull().end);
                group.spans.push(span.clone());
            }
            _ => groups.push(Group { keys: span.hull(), spans: vec![span.clone()] }),
        }
    }
    groups
}
