//! Sequences against a Python calculation on T5's tokenizer. `tests/oracle/components.py` writes the fixture.

use std::collections::HashMap;

use sal_tss::{CutWords, Result, Sequencer, TssConfig, Vocabulary, VocabularyError};
use serde::Deserialize;

#[derive(Deserialize)]
struct Fixture {
    shared: Recorded,
    cases: Vec<Case>,
}

/// What T5's tokenizer gave for each text in the fixture.
#[derive(Deserialize)]
struct Recorded {
    pieces: HashMap<String, Vec<u32>>,
    names: HashMap<String, u32>,
}

impl Vocabulary for Recorded {
    fn encode(&self, text: &str) -> std::result::Result<Vec<u32>, VocabularyError> {
        Ok(self.pieces.get(text).ok_or_else(|| format!("{text:?} was not recorded"))?.clone())
    }

    fn token_id(&self, name: &str) -> Option<u32> {
        self.names.get(name).copied()
    }
}

#[derive(Deserialize)]
struct Case {
    config: TssConfig,
    question: String,
    ocr: Vec<String>,
    objects: Vec<String>,
    ids: Vec<u32>,
    positions: Vec<u32>,
    segments: Vec<String>,
    words: Vec<Option<u32>>,
    tagged: Vec<usize>,
    cut: [usize; 3],
}

#[test]
fn every_mode_matches() -> Result<()> {
    let fixture: Fixture =
        serde_json::from_str(include_str!("fixtures/oracle.json")).expect("a valid fixture");
    assert!(!fixture.cases.is_empty());
    for (index, case) in fixture.cases.into_iter().enumerate() {
        let sequencer = Sequencer::new(case.config, &fixture.shared)?;
        let got = sequencer.sequence(&case.question, &case.ocr, &case.objects)?;
        let segments: Vec<_> =
            got.segments.iter().map(|segment| segment.to_string().to_lowercase()).collect();
        let tagged: Vec<_> = (0..got.len()).filter(|&token| got.tagged[token]).collect();
        let [question, ocr, objects] = case.cut;
        assert_eq!(got.ids, case.ids, "case {index}");
        assert_eq!(got.positions, case.positions, "case {index}");
        assert_eq!(segments, case.segments, "case {index}");
        assert_eq!(got.words, case.words, "case {index}");
        assert_eq!(tagged, case.tagged, "case {index}");
        assert_eq!(got.cut, CutWords { question, ocr, objects }, "case {index}");
    }
    Ok(())
}
