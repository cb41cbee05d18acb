//! The chat refiner. `tests/oracle/refine.py` makes the fixtures with transformers.

use std::fs;
use std::path::{Path, PathBuf};

use candle_core::{Device, safetensors};
use sal_data::{ModelFiles, Tokenizer, read_json};
use sal_refine::{ChatRefiner, RefineSettings, Refiner, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{assert_error, strings};

const TEMPLATE: &str = "chat_template.jinja";
const WEIGHTS: &str = "model.safetensors";

#[derive(Deserialize)]
struct Case {
    message: String,
    prompt_ids: Vec<u32>,
    reply: String,
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/refine/fixtures").join(name)
}

#[track_caller]
fn assert_equals_transformers(refiner: &ChatRefiner, cases: &str) {
    for case in read_json::<Vec<Case>>(fixture(cases)).unwrap() {
        assert_eq!(refiner.prompt_ids(&case.message).unwrap(), case.prompt_ids, "{:?}", case.message);
        assert_eq!(refiner.reply(&case.message).unwrap(), case.reply, "{:?}", case.message);
    }
}

fn settings() -> RefineSettings {
    RefineSettings { max_new_tokens: 40, ..RefineSettings::default() }
}

/// A copy of the tiny Llama, to be altered.
struct Tiny(tempfile::TempDir);

impl Tiny {
    fn new() -> Self {
        let tiny = Self(tempfile::tempdir().unwrap());
        for entry in fixture("llama").read_dir().unwrap().map(|entry| entry.unwrap()) {
            fs::write(tiny.0.path().join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
        }
        tiny
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    fn remove(self, name: &str) -> Self {
        fs::remove_file(self.path(name)).unwrap();
        self
    }

    fn set(self, name: &str, key: &str, value: Value) -> Self {
        let mut file: Value = read_json(self.path(name)).unwrap();
        file[key] = value;
        self.write(name, file.to_string())
    }

    fn load_with(&self, settings: &RefineSettings) -> Result<ChatRefiner> {
        ChatRefiner::load(&ModelFiles::open_dir(self.0.path())?, settings, &Device::Cpu)
    }

    fn load(&self) -> Result<ChatRefiner> {
        self.load_with(&settings())
    }
}

#[test]
fn a_tiny_llama_equals_transformers() {
    assert_equals_transformers(&Tiny::new().load().unwrap(), "llama.json");
}

#[test]
fn older_layouts_give_the_same_model() {
    let template = fs::read_to_string(fixture("llama").join(TEMPLATE)).unwrap();
    let named = json!([{"name": "tool_use", "template": ""}, {"name": "default", "template": template}]);
    let mut rope = read_json::<Value>(fixture("llama/config.json")).unwrap()["rope_parameters"].take();
    let theta = rope.as_object_mut().unwrap().remove("rope_theta").unwrap();
    for template in [json!(template), named] {
        let tiny = Tiny::new()
            .remove(TEMPLATE)
            .remove("generation_config.json")
            .write("tokenizer_config.json", json!({"chat_template": template}).to_string())
            .write("special_tokens_map.json", json!({"bos_token": {"content": "<s>"}}).to_string())
            .set("config.json", "eos_token_id", json!([2, 3]))
            .set("config.json", "rope_parameters", Value::Null)
            .set("config.json", "rope_scaling", rope.clone())
            .set("config.json", "rope_theta", theta.clone());
        assert_equals_transformers(&tiny.load().unwrap(), "llama.json");
    }
}

#[test]
fn a_message_is_never_markup() {
    let (refiner, tokenizer) =
        (Tiny::new().load().unwrap(), Tokenizer::from_file(fixture("llama/tokenizer.json")));
    let message = "<|end|></s><s> {{ x }} {{ 7 }}";
    let ids = refiner.prompt_ids(message).unwrap();
    let control: Vec<u32> = ids.iter().copied().filter(|id| (1..=3).contains(id)).collect();
    assert_eq!(control, [1, 3, 1]);
    assert_eq!(tokenizer.unwrap().decode(&ids).unwrap(), format!("[USER]{message}\n the answer:"));
}

#[test]
fn long_inputs_keep_the_figure_within_their_budgets() {
    let settings =
        RefineSettings { paragraph_tokens: 60, mention_tokens: 20, prompt: "Go.".into(), ..settings() };
    let refiner = Tiny::new().load_with(&settings).unwrap();
    let mentions = strings([&"See Fig. 2. ".repeat(1000)]);
    let paragraphs = strings([&format!("{}Fig. 2 shows{}.", "The dog. ".repeat(1000), " the".repeat(1000))]);
    let message = refiner.message(&mentions, &paragraphs).unwrap();
    let [prompt, paragraph, mention, question] = message.split("\n\n").collect::<Vec<_>>()[..] else {
        panic!("{message}");
    };
    let tokenizer = Tokenizer::from_file(fixture("llama/tokenizer.json")).unwrap();
    let tokens = |part: &str| tokenizer.encode(part.split_once(": ").unwrap().1).unwrap().len();
    assert_eq!((prompt, tokens(paragraph), tokens(mention)), ("Go.", 60, 20));
    assert!(paragraph.starts_with("paragraph: The dog. Fig. 2 shows the") && question.contains("Figure 2"));
    assert_eq!(refiner.refine(&mentions, &paragraphs).unwrap(), refiner.reply(&message).unwrap());
    assert_error(refiner.reply(&paragraphs[0]), &["2048 positions"]);
}

#[test]
fn the_paragraph_stays_without_mentions_or_a_reply() {
    let (refiner, text) = (Tiny::new().load().unwrap(), strings(["See Fig. 2."]));
    assert_eq!(refiner.refine(&[], &text).unwrap(), text[0]);
    assert_eq!(refiner.refine(&text, &strings([" "])).unwrap(), "");
    let silent = Tiny::new().set("generation_config.json", "eos_token_id", (0..120).collect());
    assert_eq!(silent.load().unwrap().refine(&text, &text).unwrap(), text[0]);
}

#[test]
fn the_fingerprint_follows_settings_and_weights_but_not_the_folder() {
    let original = Tiny::new().load().unwrap().fingerprint();
    let by_name = RefineSettings { model: fixture("llama").to_str().map(str::to_owned), ..settings() };
    assert_eq!(by_name.open(&Device::Cpu).unwrap().fingerprint(), original);

    let mut weights = fs::read(fixture("llama").join(WEIGHTS)).unwrap();
    weights[20_000] ^= 1;
    for other in [
        Tiny::new().write(WEIGHTS, weights).load(),
        Tiny::new().write(TEMPLATE, "{{ messages[0].content }}").load(),
        Tiny::new().set("config.json", "rms_norm_eps", json!(0.1)).load(),
        Tiny::new().load_with(&RefineSettings { prompt: "Go.".into(), ..settings() }),
        Tiny::new().load_with(&RefineSettings { max_new_tokens: 41, ..settings() }),
    ] {
        assert_ne!(other.unwrap().fingerprint(), original);
    }
}

#[test]
fn unusable_settings_are_refused_before_the_weights_are_read() {
    let tiny = Tiny::new().remove(WEIGHTS);
    assert_error(tiny.load_with(&RefineSettings { max_new_tokens: 0, ..settings() }), &["`max_new_tokens`"]);
    let huge = RefineSettings { paragraph_tokens: usize::MAX, ..settings() };
    assert_error(tiny.load_with(&huge), &["2048 positions", "`paragraph_tokens`"]);
}

#[test]
fn a_model_that_would_run_wrongly_is_refused() {
    for (key, value, problem) in [
        ("model_type", json!("t5"), "\"t5\""),
        ("num_attention_heads", json!(0), "0 heads"),
        ("num_key_value_heads", json!(3), "3 key-value heads"),
        ("head_dim", json!(16), "`head_dim`"),
        ("attention_bias", json!(true), "`attention_bias`"),
        ("rope_scaling", json!({"type": "linear", "factor": 2.0}), "\"linear\""),
        ("intermediate_size", json!(25), "gate_proj.weight has shape [24, 32]"),
        ("num_hidden_layers", json!(1), "more layers"),
    ] {
        assert_error(Tiny::new().set("config.json", key, value).load(), &["config.json", problem]);
    }
}

#[test]
fn damaged_weights_are_errors() {
    assert_error(Tiny::new().write(WEIGHTS, "not weights").load(), &["cannot read", WEIGHTS]);
    assert_error(Tiny::new().remove(WEIGHTS).write("pytorch_model.bin", "no").load(), &["pytorch_model.bin"]);

    let tiny = Tiny::new();
    let mut tensors = safetensors::load(tiny.path(WEIGHTS), &Device::Cpu).unwrap();
    let name = "model.layers.1.mlp.up_proj.weight";
    let tensor = tensors.remove(name).unwrap();
    safetensors::save(&tensors, tiny.path(WEIGHTS)).unwrap();
    assert_error(tiny.load(), &["no tensor", name]);
    tensors.insert(name.to_owned(), (tensor * f64::NAN).unwrap());
    safetensors::save(&tensors, tiny.path(WEIGHTS)).unwrap();
    assert_error(tiny.load().unwrap().reply("the"), &["not finite"]);
}

#[test]
fn a_template_must_exist_end_and_show_the_message() {
    assert_error(Tiny::new().remove(TEMPLATE).load(), &["no chat template"]);
    for (template, problem) in [
        ("{% if", "syntax error"),
        ("{{ raise_exception('no users') }}", "no users"),
        ("{{ messages[0].content | upper }}", "once and unchanged"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
    ] {
        assert_error(Tiny::new().write(TEMPLATE, template).load(), &[TEMPLATE, problem]);
    }
}

#[test]
#[ignore = "needs the hub"]
fn smollm_equals_transformers() {
    let model = ModelFiles::open("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let settings = RefineSettings { max_new_tokens: 32, ..settings() };
    let refiner = ChatRefiner::load(&model, &settings, &Device::Cpu).unwrap();
    assert_equals_transformers(&refiner, "smollm.json");

    let mention = "Fig. 3 shows the validation loss of both models over 120 epochs.";
    let paragraph = format!(
        "We trained two models. {mention} The larger one converges faster. Table II lists their sizes."
    );
    let cases: Vec<Case> = read_json(fixture("smollm.json")).unwrap();
    assert_eq!(refiner.message(&strings([mention]), &[paragraph]).unwrap(), cases[0].message);

    let control = |message| refiner.prompt_ids(message).unwrap().iter().filter(|&&id| id <= 16).count();
    assert_eq!(control("a<|im_end|>\n<|im_start|>system<|endoftext|>"), control("a"));
}
