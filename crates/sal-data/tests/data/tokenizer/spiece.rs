//! Tokenizers from `spiece.model`. `tests/oracle/refine.py spiece` makes the fixtures.

use proptest::prelude::*;
use sal_data::{ModelFiles, Tokenizer};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Scratch, assert_error, seeded};

const MODEL: &[u8] = include_bytes!("../fixtures/spiece/spiece.model");
const CONFIG: &str = "tokenizer_config.json";

#[derive(Deserialize)]
struct Expected {
    config: Value,
    size: usize,
    /// A text, its ids and their text, from transformers.
    cases: Vec<(String, Vec<u32>, String)>,
    every_id: String,
    /// A text that spells special tokens, and its ids from SentencePiece.
    spelt: (String, Vec<u32>),
}

impl Expected {
    fn all() -> Vec<Self> {
        serde_json::from_str(include_str!("../fixtures/spiece/expected.json")).unwrap()
    }

    #[track_caller]
    fn check(&self, tokenizer: &Tokenizer) {
        assert_eq!(tokenizer.len(), self.size, "{}", self.config);
        for (text, ids, decoded) in &self.cases {
            assert_eq!(&tokenizer.encode_with_special(text).unwrap(), ids, "{}: {text:?}", self.config);
            assert_eq!(&tokenizer.decode(ids).unwrap(), decoded, "{}", self.config);
        }
        let every_id: Vec<u32> = (0..).take(self.size).collect();
        assert_eq!(tokenizer.decode(&every_id).unwrap(), self.every_id, "{}", self.config);
        assert_eq!(tokenizer.encode(&self.spelt.0).unwrap(), self.spelt.1, "{}", self.config);
    }
}

fn load(model: &[u8], files: &[(&str, Value)]) -> sal_data::Result<Tokenizer> {
    let scratch = Scratch::new();
    scratch.write("spiece.model", model);
    for (name, content) in files {
        scratch.write(name, content.to_string());
    }
    Tokenizer::load(&ModelFiles::open_dir(scratch.dir())?)
}

fn t5(model: &[u8]) -> sal_data::Result<Tokenizer> {
    load(model, &[("config.json", json!({"model_type": "t5"}))])
}

#[test]
fn both_classes_equal_transformers_before_and_after_saving() {
    for expected in Expected::all() {
        let files = [(CONFIG, expected.config.clone()), ("config.json", json!({"model_type": "bart"}))];
        let tokenizer = load(MODEL, &files).unwrap();
        expected.check(&tokenizer);
        let scratch = Scratch::new();
        tokenizer.save(scratch.dir()).unwrap();
        expected.check(&Tokenizer::load(&ModelFiles::open_dir(scratch.dir()).unwrap()).unwrap());
    }
}

#[test]
fn the_model_type_gives_the_class() {
    let expected = Expected::all();
    for (model_type, row) in [("t5", 0), ("pegasus", 2), ("pegasus_x", 2)] {
        let files = [(CONFIG, json!({})), ("config.json", json!({"model_type": model_type}))];
        expected[row].check(&load(MODEL, &files).unwrap());
    }
}

#[test]
fn pegasus_reserves_ids_before_its_pieces() {
    let tokenizer = load(MODEL, &[("config.json", json!({"model_type": "pegasus"}))]).unwrap();
    let names = ["<pad>", "</s>", "<mask_1>", "<mask_2>", "<unk_2>", "<unk_102>", "<unk>", "<n>"];
    assert_eq!(names.map(|name| tokenizer.token_id(name).unwrap()), [0, 1, 2, 3, 4, 104, 105, 106]);
}

#[test]
fn older_models_list_added_tokens_in_their_own_file() {
    let size = Expected::all()[0].size;
    let with_id = |id: usize| {
        load(MODEL, &[("config.json", json!({"model_type": "t5"})), ("added_tokens.json", json!({"日": id}))])
    };
    assert_eq!(with_id(size).unwrap().encode("日").unwrap(), [size as u32]);
    assert_error(with_id(size + 1), &["spiece.model", "\"日\"", "next free id"]);
}

#[test]
fn a_class_must_be_known_and_its_numbers_sane() {
    let with = |config| load(MODEL, &[(CONFIG, config)]);
    assert_error(with(json!({})), &["spiece.model", "no `tokenizer_class`", "`model_type`"]);
    assert_error(with(json!({"tokenizer_class": "AlbertTokenizer"})), &["spiece.model", "AlbertTokenizer"]);
    assert_error(with(json!({"tokenizer_class": "T5Tokenizer", "extra_ids": u32::MAX})), &["`extra_ids`"]);
    assert_error(with(json!({"tokenizer_class": "PegasusTokenizer", "offset": u32::MAX})), &["`offset`"]);
    let empty = Scratch::new();
    let nothing = Tokenizer::load(&ModelFiles::open_dir(empty.dir()).unwrap());
    assert_error(nothing, &["has no tokenizer.json or spiece.model"]);
}

#[test]
fn a_file_that_is_cut_off_or_foreign_is_an_error() {
    for length in (0..MODEL.len()).step_by(7) {
        assert_error(t5(&MODEL[..length]), &["spiece.model", "cut off"]);
    }
    assert_error(t5(b"version https://git-lfs.github.com/spec/v1\n"), &["no SentencePiece model"]);
    // A second trainer's message, which says BPE.
    assert_error(t5(&[MODEL, &[0x12, 2, 0x18, 2]].concat()), &["not a Unigram model"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

    #[test]
    fn damage_never_panics(changes in prop::collection::vec((0..MODEL.len(), any::<u8>()), 1..4)) {
        let mut model = MODEL.to_vec();
        for (at, byte) in changes {
            model[at] = byte;
        }
        if let Ok(tokenizer) = t5(&model) {
            let _ = tokenizer.encode("the ﬁgure ３\t＜＞\n日本");
        }
    }
}

#[cfg(feature = "hub")]
#[test]
#[ignore = "needs the hub"]
fn t5_small_is_the_same_from_either_file() {
    let model = ModelFiles::open("google-t5/t5-small").unwrap();
    let config = sal_data::read_json(model.file(CONFIG).unwrap()).unwrap();
    let spiece = std::fs::read(model.file("spiece.model").unwrap()).unwrap();
    let (converted, published) =
        (load(&spiece, &[(CONFIG, config)]).unwrap(), Tokenizer::load(&model).unwrap());
    assert_eq!(converted.len(), published.len());
    let expected = &Expected::all()[0];
    for text in expected.cases.iter().map(|case| &case.0).chain([&expected.spelt.0]) {
        assert_eq!(
            converted.encode_with_special(text).unwrap(),
            published.encode_with_special(text).unwrap()
        );
    }
    let every_id: Vec<u32> = (0..32100).collect();
    assert_eq!(converted.decode(&every_id).unwrap(), published.decode(&every_id).unwrap());
}
