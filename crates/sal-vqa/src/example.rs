//! Records as token sequences, and sequences as a packed batch.

use std::sync::Arc;

use candle_core::{Device, Tensor};
use rayon::prelude::*;
use sal_data::{Features, Id, Record, Tokenizer, Word};
use sal_fusion::{FusionInputs, Token};
use sal_tss::{Segment, Sequence, Sequencer, Vocabulary, VocabularyError};

use crate::inputs::Kind;
use crate::{Result, Settings, VqaError};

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
    id: Id,
    pub sequence: Sequence,
    words: Arc<[Word]>,
    objects: Arc<[Word]>,
    /// Whether the words' boxes are used.
    boxes: bool,
    /// For each [`Kind`], how many rows the tokens reach, and the features if the model reads them.
    rows: [(usize, Option<Features>); 3],
}

impl Example {
    pub fn new(sequencer: &Sequencer<Pieces>, settings: &Settings, record: &Record) -> Result<Self> {
        let failed = |error| VqaError::question(&record.id, error);
        let objects = if settings.inputs.objects { record.objects.clone() } else { Arc::default() };
        let [ocr, labels] = [&record.words, &objects].map(|words| words.iter().map(|word| &word.text));
        let mut sequence = sequencer.sequence(&record.question, ocr, labels).map_err(failed)?;
        if settings.fusion.patches {
            sequence.append_patches(settings.inputs.patch_count).map_err(failed)?;
        }
        let rows = |kind: Kind, segment| -> Result<_> {
            let last = sequence.words_in(segment).flatten().max();
            Ok((last.map_or(0, |last| last + 1), kind.checked(record, settings)?))
        };
        let rows = [
            rows(Kind::Ocr, Segment::Ocr)?,
            rows(Kind::Objects, Segment::Object)?,
            rows(Kind::Patches, Segment::Patch)?,
        ];
        let (id, words) = (record.id.clone(), record.words.clone());
        Ok(Self { id, sequence, words, objects, boxes: settings.inputs.boxes, rows })
    }

    /// The first record at fault is the one named, however the threads run.
    pub fn all(sequencer: &Sequencer<Pieces>, settings: &Settings, records: &[Record]) -> Result<Vec<Self>> {
        let all: Vec<_> = records.par_iter().map(|record| Self::new(sequencer, settings, record)).collect();
        all.into_iter().collect()
    }

    /// For each token, the box of its OCR word.
    pub fn ocr_boxes(&self) -> impl Iterator<Item = Option<[f32; 4]>> {
        self.sequence.words_in(Segment::Ocr).map(|word| self.words[word?].bbox.filter(|_| self.boxes))
    }

    /// The boxes of the words and of the objects that the tokens reach.
    pub fn region_boxes(&self) -> [Vec<Option<[f32; 4]>>; 2] {
        let words = self.words[..self.rows[0].0].iter().map(|word| word.bbox.filter(|_| self.boxes));
        [words.collect(), self.objects[..self.rows[1].0].iter().map(|object| object.bbox).collect()]
    }
}

/// For each [`Kind`] that the model reads, a batch's rows end to end, on the CPU.
pub(crate) type Visual = [Option<Tensor>; 3];

/// Reads the features that the examples' tokens reach.
pub(crate) fn read_visual(examples: &[&Example], settings: &Settings) -> Result<Visual> {
    let mut visual = Visual::default();
    for kind in Kind::ALL {
        let Some(width) = kind.width(settings) else { continue };
        let total: usize = examples.iter().map(|example| example.rows[kind as usize].0).sum();
        let mut values = Vec::with_capacity(total * width);
        for example in examples {
            let (rows @ 1.., Some(features)) = &example.rows[kind as usize] else { continue };
            let matrix = features.read().map_err(|error| VqaError::question(&example.id, error))?;
            let wanted = [example.words.len(), example.objects.len(), *rows][kind as usize];
            if (matrix.rows, matrix.width, matrix.values.len()) != (wanted, width, wanted * width) {
                let (name, found) = (kind.setting(), [matrix.rows, matrix.width]);
                let problem =
                    format!("its {name} have shape {found:?}, and the model needs {:?}", [wanted, width]);
                return Err(VqaError::question(&example.id, problem));
            }
            values.extend_from_slice(&matrix.values[..rows * width]);
        }
        visual[kind as usize] =
            (total > 0).then(|| Tensor::from_vec(values, (total, width), &Device::Cpu)).transpose()?;
    }
    Ok(visual)
}

/// The examples' tokens and regions, end to end.
pub(crate) fn fusion_inputs(examples: &[&Example], [ocr, objects, patches]: Visual) -> FusionInputs {
    let mut inputs = FusionInputs { patches, ..FusionInputs::default() };
    (inputs.ocr.features, inputs.objects.features) = (ocr, objects);
    let mut first = [0; 3];
    for example in examples {
        let sequence = &example.sequence;
        inputs.tokens.extend(sequence.segments.iter().zip(&sequence.words).map(|(segment, word)| {
            let (segment, first) = match segment {
                Segment::Question => (sal_fusion::Segment::Question, 0),
                Segment::Ocr => (sal_fusion::Segment::Ocr, first[0]),
                Segment::Object => (sal_fusion::Segment::Object, first[1]),
                Segment::Patch => (sal_fusion::Segment::Patch, first[2]),
            };
            Token { segment, region: word.map(|word| first + word) }
        }));
        first.iter_mut().zip(&example.rows).for_each(|(first, (rows, _))| *first += *rows as u32);
        let [words, objects] = example.region_boxes();
        inputs.ocr.boxes.extend(words);
        inputs.objects.boxes.extend(objects);
    }
    inputs
}

/// What a set of questions became.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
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
    /// What the text of `records` would become. It needs no model and no features.
    pub fn measure(records: &[Record], tokenizer: Tokenizer, settings: &Settings) -> Result<Self> {
        let sequencer = Sequencer::new(settings.tss.clone(), Pieces(tokenizer))?;
        Ok(Self::of(&Example::all(
            &sequencer,
            &Settings { fusion: Default::default(), ..settings.clone() },
            records,
        )?))
    }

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
