//! Records as token sequences, and sequences as a packed batch.

use std::sync::Arc;

use sal_data::{Record, Tokenizer, Word};
use sal_fusion::{FusionInputs, Token};
use sal_tss::{Segment, Sequence, Sequencer, Vocabulary, VocabularyError};

use crate::{Result, VqaError};

/// A tokenizer as `sal-tss` wants it.
#[derive(Clone)]
pub(crate) struct Pieces(pub Tokenizer);

impl Vocabulary for Pieces {
    fn encode(&self, text: &str) -> std::result::Result<Vec<u32>, VocabularyError> {
        Ok(self.0.encode(text)?)
    }

    fn token_id(&self, name: &str) -> Option<u32> {
        self.0.token_id(name)
    }
}

/// One question, tokenised.
pub(crate) struct Example {
    pub sequence: Sequence,
    words: Arc<[Word]>,
    objects: Arc<[Word]>,
}

impl Example {
    pub fn new(sequencer: &Sequencer<Pieces>, record: &Record) -> Result<Self> {
        let (words, objects) = (record.words.clone(), record.objects.clone());
        let [ocr, labels] = [&words, &objects].map(|words| words.iter().map(|word| &word.text));
        let sequence = sequencer.sequence(&record.question, ocr, labels);
        Ok(Self {
            sequence: sequence.map_err(|error| VqaError::question(&record.id, error))?,
            words,
            objects,
        })
    }

    /// For each token, the box of its OCR word.
    pub fn ocr_boxes(&self) -> impl Iterator<Item = Option<[f32; 4]>> {
        self.sequence.words_in(Segment::Ocr).map(|word| self.words[word?].bbox)
    }
}

/// The examples' tokens and regions, end to end.
pub(crate) fn fusion_inputs(examples: &[&Example]) -> FusionInputs {
    let mut inputs = FusionInputs::default();
    for Example { sequence, words, objects } in examples {
        let (first_word, first_object) = (inputs.ocr.boxes.len() as u32, inputs.objects.boxes.len() as u32);
        inputs.tokens.extend(sequence.segments.iter().zip(&sequence.words).map(|(segment, word)| {
            let (segment, first) = match segment {
                Segment::Question => (sal_fusion::Segment::Question, 0),
                Segment::Ocr => (sal_fusion::Segment::Ocr, first_word),
                Segment::Object => (sal_fusion::Segment::Object, first_object),
                Segment::Patch => (sal_fusion::Segment::Patch, 0),
            };
            Token { segment, region: word.map(|word| first + word) }
        }));
        inputs.ocr.boxes.extend(words.iter().map(|word| word.bbox));
        inputs.objects.boxes.extend(objects.iter().map(|object| object.bbox));
    }
    inputs
}

/// What a set of questions became.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The questions.
    pub questions: usize,
    /// Their input tokens.
    pub tokens: usize,
    /// Their OCR words, counted once for each question.
    pub words: usize,
    /// How many of those have a box.
    pub boxed_words: usize,
    /// Question words, OCR words and object labels that the token budgets left out.
    pub cut_words: usize,
}

impl Summary {
    pub(crate) fn of(examples: &[Example]) -> Self {
        let mut summary = Self { questions: examples.len(), ..Self::default() };
        for Example { sequence, words, .. } in examples {
            summary.tokens += sequence.len();
            summary.words += words.len();
            summary.boxed_words += words.iter().filter(|word| word.bbox.is_some()).count();
            summary.cut_words += sequence.cut.question + sequence.cut.ocr + sequence.cut.objects;
        }
        summary
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { questions, tokens, words, boxed_words, cut_words } = self;
        let mean = tokens / questions.max(&1);
        write!(
            f,
            "{questions} questions of {mean} tokens on average; {words} OCR words, {boxed_words} with boxes; {cut_words} words cut"
        )
    }
}
