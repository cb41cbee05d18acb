//! Tiny random graphs against onnxruntime's outputs, from tests/oracle/ppocr.py; and damaged ones.

use candle_core::{DType, Device, Tensor};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use sal_kernels::verify::relative_error;
use serde::Deserialize;

use super::op::Op;
use super::{Network, images};

const GRAPHS: [&str; 3] = ["pyramid.onnx", "attention.onnx", "unfused.onnx"];

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../../tests/fixtures/ocr/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn blank(height: usize, width: usize) -> Tensor {
    Tensor::zeros((1, height, width, 3), DType::F32, &Device::Cpu).unwrap()
}

#[test]
fn outputs_equal_those_of_onnxruntime() {
    #[derive(Deserialize)]
    struct Array {
        shape: Vec<usize>,
        values: Vec<f32>,
    }
    #[derive(Deserialize)]
    struct Oracle {
        input: Array,
        outputs: std::collections::HashMap<String, Array>,
    }
    let tensor = |array: &Array| Tensor::from_slice(&array.values, &array.shape[..], &Device::Cpu).unwrap();
    let oracle: Oracle = serde_json::from_slice(&fixture("networks.json")).unwrap();
    for name in GRAPHS {
        let input = images::channels_last(&tensor(&oracle.input)).unwrap();
        let got = Network::parse(fixture(name)).unwrap().run(input).unwrap();
        let error = relative_error(&got, &tensor(&oracle.outputs[name])).unwrap();
        assert!(error < 1e-5, "{name}: {error}");
    }
}

#[test]
fn convolutions_take_in_their_norms_and_activations() {
    let steps = Network::parse(fixture("pyramid.onnx")).unwrap().graph.steps;
    let apart = |op: &Op| matches!(op, Op::Normalize { .. } | Op::Activate(_) | Op::Clip(..));
    assert!(steps.len() == 13 && !steps.iter().any(|step| apart(&step.op)), "{}", steps.len());
}

#[test]
fn an_unsupported_op_is_named() {
    let error = Network::parse(fixture("unsupported.onnx")).unwrap_err().to_string();
    assert!(error.starts_with("Erf") && error.ends_with("not supported"), "{error}");
}

#[test]
fn a_file_that_is_cut_off_is_refused() {
    let bytes = fixture("pyramid.onnx");
    assert!((0..bytes.len()).all(|length| Network::parse(bytes[..length].to_vec()).is_err()));
}

#[test]
fn a_tensor_past_the_limit_is_refused_before_it_is_made() {
    // Attention over 8,000 steps in 2 heads needs 128 million scores.
    let error =
        Network::parse(fixture("attention.onnx")).unwrap().run(blank(8, 16_000)).unwrap_err().to_string();
    assert!(error.starts_with("MatMul") && error.contains("[1, 2, 8000, 8000] passes the limit"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Values' names are short and alike, so a changed byte often wires a graph anew. `PROPTEST_CASES`
    /// lengthens the run.
    #[test]
    fn a_damaged_graph_gives_an_error_or_a_tensor(
        name in select(&GRAPHS),
        changes in prop::collection::vec((any::<Index>(), prop_oneof![0..9u8, b'0'..b'g', any::<u8>()]), 40),
        (height, width) in prop_oneof![Just((8, 12)), (1..20usize, 1..30usize)],
    ) {
        // A change is kept as long as the graph still loads, so that later ones go deeper.
        let mut bytes = fixture(name);
        for (place, byte) in changes {
            let mut changed = bytes.clone();
            changed[place.index(bytes.len())] = byte;
            if let Ok(network) = Network::parse(changed.clone()) {
                prop_assert!(network.run(blank(height, width)).ok().is_none_or(|output| output.elem_count() > 0));
                bytes = changed;
            }
        }
    }
}
