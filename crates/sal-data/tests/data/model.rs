use sal_data::ModelFiles;
use serde_json::json;

use crate::{Scratch, assert_error};

const INDEX: &str = "model.safetensors.index.json";

fn open(scratch: &Scratch) -> ModelFiles {
    ModelFiles::open(scratch.dir().to_str().unwrap()).unwrap()
}

#[test]
fn a_folder_gives_its_files() {
    let scratch = Scratch::new();
    let (config, model) = (scratch.write("config.json", "{}"), open(&scratch));
    assert_eq!(model.file("config.json").unwrap(), config);
    assert_eq!(model.optional("config.json").unwrap(), Some(config));
    assert_eq!(model.optional("vocab.txt").unwrap(), None);
    assert_error(model.file("vocab.txt"), &[model.name(), "has no vocab.txt"]);
}

#[test]
fn a_path_that_is_no_folder_is_an_unknown_model() {
    let scratch = Scratch::new();
    for name in ["./absent", "absent/b/c", "", scratch.path("absent").to_str().unwrap()] {
        assert_error(ModelFiles::open(name), &["unknown model", name, "no such folder"]);
    }
    let file = scratch.write("model.safetensors", "");
    assert_error(ModelFiles::open(file.to_str().unwrap()), &["model.safetensors", "give its folder"]);
}

#[cfg(not(feature = "hub"))]
#[test]
fn a_hub_id_needs_the_feature() {
    assert_error(ModelFiles::open("google-t5/t5-small"), &["google-t5/t5-small", "`hub` feature"]);
}

#[test]
fn weights_are_one_file_or_the_indexed_shards() {
    let scratch = Scratch::new();
    let model = open(&scratch);
    assert_error(model.weights(), &["has no model.safetensors or", INDEX]);

    scratch.write(INDEX, json!({"weight_map": {"a": "2.bin", "b": "1.bin", "c": "2.bin"}}).to_string());
    let first = scratch.write("1.bin", "");
    assert_error(model.weights(), &["has no 2.bin"]);
    let second = scratch.write("2.bin", "");
    assert_eq!(model.weights().unwrap(), [first, second]);

    let whole = scratch.write("model.safetensors", "");
    assert_eq!(model.weights().unwrap(), [whole]);
}

#[test]
fn pytorch_weights_are_used_when_there_are_no_safetensors() {
    let scratch = Scratch::new();
    let model = open(&scratch);
    assert_error(model.weights(), &["pytorch_model.bin or pytorch_model.bin.index.json"]);

    let index = json!({"weight_map": {"a": "2.bin", "b": "1.bin"}});
    scratch.write("pytorch_model.bin.index.json", index.to_string());
    let shards = ["1.bin", "2.bin"].map(|name| scratch.write(name, ""));
    assert_eq!(model.weights().unwrap(), shards);
    let whole = scratch.write("pytorch_model.bin", "");
    assert_eq!(model.weights().unwrap(), [whole]);

    scratch.write(INDEX, json!({"weight_map": {"a": "1.safetensors"}}).to_string());
    let safe = scratch.write("1.safetensors", "");
    assert_eq!(model.weights().unwrap(), [safe]);
}

#[test]
fn shards_stay_inside_the_folder() {
    let (scratch, elsewhere) = (Scratch::new(), Scratch::new());
    let absolute = elsewhere.write("x.bin", "");
    for shard in ["../x.bin", "a/../../x.bin", r"..\x.bin", "", absolute.to_str().unwrap()] {
        scratch.write(INDEX, json!({"weight_map": {"a": shard}}).to_string());
        assert_error(open(&scratch).weights(), &["outside the model's folder"]);
    }
    scratch.write(INDEX, r#"{"weight_map": {}}"#);
    assert_error(open(&scratch).weights(), &[INDEX, "no weights"]);
}
