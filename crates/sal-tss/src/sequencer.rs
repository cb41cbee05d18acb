//! Turns a question, OCR words and object labels into a [`Sequence`].

use crate::config::check_range;
use crate::{
    MAX_INDEX_GAP, MAX_SEGMENT_TOKENS, Result, Segment, Separation, Sequence, TssConfig, TssError, Vocabulary,
};

/// Builds sequences with one config and one vocabulary.
#[derive(Debug, Clone)]
pub struct Sequencer<V> {
    config: TssConfig,
    vocabulary: V,
    separator: Option<u32>,
    end: u32,
    question: Frame,
    ocr: Option<Frame>,
    objects: Option<Frame>,
}

/// The part of a segment that is the same in every example.
#[derive(Debug, Clone)]
struct Frame {
    segment: Segment,
    /// The prefix, with its separator if it has one.
    opening: Vec<u32>,
    /// The token inserted after each word.
    after_word: Option<u32>,
    /// What the budget leaves for words and their separators.
    room: usize,
}

/// The words that fit a segment, as their index and tokens, and the number that did not.
struct Fitted {
    words: Vec<(u32, Vec<u32>)>,
    cut: usize,
}

impl<V: Vocabulary> Sequencer<V> {
    /// Checks the settings, looks up the special tokens and tokenises the prefixes.
    ///
    /// The budget of each segment that is switched on must have room for its prefix and one word of one
    /// piece, and be at most [`MAX_SEGMENT_TOKENS`].
    pub fn new(config: TssConfig, vocabulary: V) -> Result<Self> {
        check_range("index_gap", config.index_gap, 1, MAX_INDEX_GAP)?;
        let look_up = |setting, name: &str| {
            vocabulary.token_id(name).ok_or_else(|| TssError::UnknownToken { setting, name: name.into() })
        };
        let end = look_up("end_token", &config.end_token)?;
        let separator = matches!(config.separation, Separation::Tss | Separation::Tag)
            .then(|| look_up("separator_token", &config.separator_token))
            .transpose()?;

        let frame = |segment, prefix: &str, setting, budget| -> Result<Frame> {
            let is_question = segment == Segment::Question;
            let after_word = separator.filter(|_| config.separation == Separation::Tss && !is_question);
            let mut opening = match prefix.trim() {
                "" => Vec::new(),
                text => vocabulary
                    .encode(text)
                    .map_err(|source| TssError::Prefix { prefix: prefix.into(), source })?,
            };
            opening.extend(after_word);
            let fixed = opening.len() + usize::from(is_question);
            let shortest_word = 1 + usize::from(after_word.is_some());
            check_range(setting, budget, fixed + shortest_word, MAX_SEGMENT_TOKENS)?;
            Ok(Frame { segment, opening, after_word, room: budget - fixed })
        };
        let question =
            frame(Segment::Question, &config.question_prefix, "question_tokens", config.question_tokens)?;
        let ocr = || frame(Segment::Ocr, &config.ocr_prefix, "ocr_tokens", config.ocr_tokens);
        let ocr = config.ocr.then(ocr).transpose()?;
        let objects = || frame(Segment::Object, &config.object_prefix, "object_tokens", config.object_tokens);
        let objects = config.objects.then(objects).transpose()?;
        Ok(Self { config, vocabulary, separator, end, question, ocr, objects })
    }

    /// The settings.
    pub fn config(&self) -> &TssConfig {
        &self.config
    }

    /// The tokenizer.
    pub fn vocabulary(&self) -> &V {
        &self.vocabulary
    }

    /// The separator's id in `tss` and `tag` modes. In `tag` mode, add its embedding to the
    /// [tagged](Sequence::tagged) tokens.
    pub fn separator_id(&self) -> Option<u32> {
        self.separator
    }

    /// The tokens of one example.
    ///
    /// A segment ends at the first word that does not fit its budget, and later words are not tokenised. A
    /// word that is blank or has no pieces is dropped, and the others keep their indices. An OCR word or a
    /// label that holds spaces, such as `traffic light`, is one word.
    pub fn sequence(
        &self,
        question: &str,
        ocr_words: impl IntoIterator<Item = impl AsRef<str>>,
        object_labels: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Sequence> {
        let mut sequence = Sequence::default();

        let fitted = self.fit(&self.question, question.split_whitespace())?;
        sequence.cut.question = fitted.cut;
        sequence.extend(&self.question.opening, Segment::Question, None, 0);
        for (_, tokens) in &fitted.words {
            sequence.extend(tokens, Segment::Question, None, 0);
        }
        sequence.extend(&[self.end], Segment::Question, None, 0);

        if let Some(frame) = &self.ocr {
            let fitted = self.fit(frame, ocr_words)?;
            sequence.cut.ocr = fitted.cut;
            self.append_separated(&mut sequence, frame, &fitted);
        }
        if let Some(frame) = &self.objects {
            let fitted = self.fit(frame, object_labels)?;
            sequence.cut.objects = fitted.cut;
            if !fitted.words.is_empty() {
                self.append_separated(&mut sequence, frame, &fitted);
            }
        }
        Ok(sequence)
    }

    /// Tokenises words until the segment is full.
    fn fit(&self, frame: &Frame, words: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Fitted> {
        let segment = frame.segment;
        let mut fitted = Fitted { words: Vec::new(), cut: 0 };
        let mut room = frame.room;
        for (index, word) in words.into_iter().enumerate() {
            let word = word.as_ref().trim();
            if word.is_empty() {
                continue;
            }
            if fitted.cut > 0 || room == 0 {
                fitted.cut += 1;
                continue;
            }
            let tokens = match self.config.lowercase {
                true => self.vocabulary.encode(&word.to_lowercase()),
                false => self.vocabulary.encode(word),
            };
            let mut tokens = tokens.map_err(|source| TssError::Word { segment, index, source })?;
            if tokens.is_empty() {
                continue;
            }
            tokens.extend(frame.after_word);
            if tokens.len() > room {
                fitted.cut = 1;
                continue;
            }
            room -= tokens.len();
            fitted.words.push((u32::try_from(index).map_err(|_| TssError::TooManyWords(segment))?, tokens));
        }
        Ok(fitted)
    }

    /// Appends an OCR or object segment.
    fn append_separated(&self, sequence: &mut Sequence, frame: &Frame, fitted: &Fitted) {
        sequence.extend(&frame.opening, frame.segment, None, 0);
        let mut gap = 0;
        for (index, tokens) in &fitted.words {
            sequence.extend(tokens, frame.segment, Some(*index), gap);
            match self.config.separation {
                Separation::Tss | Separation::None => {}
                Separation::Index => gap = self.config.index_gap as u32,
                Separation::Tag => {
                    let last_piece = sequence.len() - 1;
                    sequence.tagged[last_piece] = true;
                }
            }
        }
    }
}
