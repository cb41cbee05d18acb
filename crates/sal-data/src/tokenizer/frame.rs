//! Encodes a user's text inside a frame of trusted markup, such as a rendered chat template.
//!
//! The three parts are encoded as one text, because tokens can span a seam, and some tokenizers treat the
//! start of a text specially. Only the search for added tokens is limited to the frame.

use std::ops::Range;

use tokenizers::normalizer::Range as Span;
use tokenizers::{Model, Normalizer, OffsetType, PreTokenizedString, PreTokenizer, Token};

use super::pipeline::Pipeline;
use crate::error::Cause;

impl Pipeline {
    pub(super) fn encode_framed(&self, before: &str, text: &str, after: &str) -> Result<Vec<u32>, Cause> {
        let whole = [before, text, after].concat();
        let mut marks = self.marks(&whole, 0..before.len());
        marks.extend(self.marks(&whole, before.len() + text.len()..whole.len()));

        let mut parts = PreTokenizedString::from(whole.as_str());
        parts.split(|_, all| {
            let slice = |range| all.slice(Span::Original(range)).ok_or("a token ends inside a character");
            let (mut splits, mut done) = (Vec::new(), 0);
            for (range, id) in &marks {
                // Only a token made of white space can have been absorbed by the one before it.
                if range.end <= done {
                    continue;
                }
                let start = range.start.max(done);
                if done < start {
                    splits.push((slice(done..start)?, None));
                }
                let token = Token::new(*id, String::new(), (0, range.end - start));
                splits.push((slice(start..range.end)?, Some(vec![token])));
                done = range.end;
            }
            if done < whole.len() {
                splits.push((slice(done..whole.len())?, None));
            }
            Ok(splits)
        })?;
        if let Some(normalizer) = self.steps.get_normalizer() {
            parts.normalize(|part| normalizer.normalize(part))?;
        }
        if let Some(pre_tokenizer) = self.steps.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut parts)?;
        }
        parts.tokenize(|part| self.steps.get_model().tokenize(part.get()))?;
        Ok(parts.into_encoding(None, 0, OffsetType::None)?.get_ids().to_vec())
    }

    /// The added tokens spelt within `frame`, leftmost and longest first, with the white space each absorbs.
    fn marks(&self, whole: &str, frame: Range<usize>) -> Vec<(Range<usize>, u32)> {
        let present: Vec<_> = (self.added.iter())
            .filter(|(token, _)| !token.content.is_empty() && whole[frame.clone()].contains(&token.content))
            .collect();
        let (mut marks, mut at) = (Vec::new(), frame.start);
        while let Some(rest) = whole.get(at..frame.end)
            && let Some(next) = rest.chars().next()
        {
            let here = present.iter().filter(|(token, _)| rest.starts_with(&token.content));
            let Some((token, id)) = here.max_by_key(|(token, _)| token.content.len()) else {
                at += next.len_utf8();
                continue;
            };
            let start = if token.lstrip { whole[..at].trim_end().len() } else { at };
            at += token.content.len();
            if token.rstrip {
                at = whole.len() - whole[at..].trim_start().len();
            }
            marks.push((start..at, *id));
        }
        marks
    }
}
