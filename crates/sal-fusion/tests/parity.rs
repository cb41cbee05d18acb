//! Outputs and every gradient against PyTorch. `tests/oracle/components.py` writes the fixture.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor, Var};
use candle_nn::VarBuilder;
use sal_fusion::{Dropout, Fusion, FusionConfig, FusionInputs, Regions, Result, Segment, Tags, Token};
use serde::Deserialize;

#[derive(Deserialize)]
struct Fixture {
    shared: Shared,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Shared {
    boxes: HashMap<String, Vec<Option<[f32; 4]>>>,
    tensors: HashMap<String, Stored>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    config: FusionConfig,
    tokens: Vec<(String, Option<u32>)>,
    tagged: Vec<usize>,
    without_features: Vec<(String, usize)>,
    dropout: bool,
    output: Stored,
    grads: HashMap<String, Stored>,
}

/// A tensor, or only its rows that are not zero.
#[derive(Deserialize)]
struct Stored {
    shape: Vec<usize>,
    rows: Option<Vec<u32>>,
    values: Vec<f64>,
}

impl Stored {
    fn tensor(&self) -> candle_core::Result<Tensor> {
        let values = Tensor::new(self.values.as_slice(), &Device::Cpu)?;
        let Some(rows) = &self.rows else { return values.reshape(self.shape.as_slice()) };
        let zeros = Tensor::zeros(self.shape.as_slice(), DType::F64, &Device::Cpu)?;
        zeros.index_add(&Tensor::new(rows.as_slice(), &Device::Cpu)?, &values.reshape((rows.len(), ()))?, 0)
    }
}

/// The tolerance is relative to the largest expected value.
fn assert_close(got: &Tensor, want: &Stored, tolerance: f64, what: &str) -> Result<()> {
    assert_eq!(got.dims(), want.shape, "{what}");
    let bound = tolerance * want.values.iter().fold(0.0, |largest, value| value.abs().max(largest));
    let got = got.to_dtype(DType::F64)?.flatten_all()?.to_vec1::<f64>()?;
    for (index, (got, want)) in got.iter().zip(want.tensor()?.flatten_all()?.to_vec1::<f64>()?).enumerate() {
        assert!((got - want).abs() <= bound, "{what}, value {index}: {got} is not {want}");
    }
    Ok(())
}

/// The fixture's weights and inputs as variables, cut to the case's tokens and segments.
fn variables(shared: &Shared, case: &Case, dtype: DType) -> Result<HashMap<String, Tensor>> {
    let variable = |(name, stored): (&String, &Stored)| {
        let rows = match name.as_str() {
            "words" | "upstream" | "dropout_mask" => case.tokens.len(),
            "segment.weight" => 3 + usize::from(case.config.patches),
            _ => stored.shape[0],
        };
        let tensor = stored.tensor()?.narrow(0, 0, rows)?.to_dtype(dtype)?;
        let is_constant = name == "upstream" || name == "dropout_mask";
        Ok((name.clone(), if is_constant { tensor } else { Var::from_tensor(&tensor)?.into_inner() }))
    };
    shared.tensors.iter().map(variable).collect()
}

/// Every input is supplied, so each case also shows that what is switched off is ignored.
fn inputs(shared: &Shared, case: &Case, tensors: &HashMap<String, Tensor>) -> FusionInputs {
    let regions = |kind: &str| {
        let boxes = shared.boxes[kind].clone();
        let has_features = (0..boxes.len()).map(|row| !case.without_features.contains(&(kind.into(), row)));
        Regions {
            features: Some(tensors[&format!("{kind}_features")].clone()),
            has_features: (!case.without_features.is_empty()).then(|| has_features.collect()),
            boxes,
        }
    };
    let token = |(name, region): &(String, Option<u32>)| {
        let segments = [Segment::Question, Segment::Ocr, Segment::Object, Segment::Patch];
        let segment = segments.into_iter().find(|segment| segment.to_string().eq_ignore_ascii_case(name));
        Token { segment: segment.expect("a segment's name"), region: *region }
    };
    let flags = (0..case.tokens.len()).map(|token| case.tagged.contains(&token)).collect();
    FusionInputs {
        tokens: case.tokens.iter().map(token).collect(),
        ocr: regions("ocr"),
        objects: regions("object"),
        patches: Some(tensors["patches"].clone()),
        tags: Some(Tags { flags, embedding: tensors["tag"].clone() }),
    }
}

fn forward(shared: &Shared, case: &Case, tensors: &HashMap<String, Tensor>) -> Result<Tensor> {
    let words = &tensors["words"];
    let vb = VarBuilder::from_tensors(tensors.clone(), words.dtype(), &Device::Cpu);
    let dropout: Dropout = &|visual| visual * &tensors["dropout_mask"];
    let fusion = Fusion::new(case.config, words.dim(1)?, vb)?;
    fusion.forward(words, &inputs(shared, case, tensors), case.dropout.then_some(dropout))
}

fn fixture() -> Fixture {
    serde_json::from_str(include_str!("fixtures/oracle.json")).expect("a valid fixture")
}

#[test]
fn outputs_and_gradients_match() -> Result<()> {
    let Fixture { shared, cases } = fixture();
    let most_gradients = cases.iter().map(|case| case.grads.len()).max();
    assert_eq!(most_gradients, Some(shared.tensors.len() - 2), "one case covers every variable");

    for case in &cases {
        for (dtype, tolerance) in [(DType::F32, 1e-5), (DType::F64, 1e-6)] {
            let tensors = variables(&shared, case, dtype)?;
            let output = forward(&shared, case, &tensors)?;
            assert_close(&output, &case.output, tolerance, &format!("{}, {dtype:?}", case.name))?;

            let grads = (output * &tensors["upstream"])?.sum_all()?.backward()?;
            for (name, variable) in tensors.iter().filter(|(_, tensor)| tensor.is_variable()) {
                let what = format!("{}, {dtype:?}, gradient of {name}", case.name);
                match (grads.get(variable), case.grads.get(name)) {
                    (Some(got), Some(want)) => assert_close(got, want, tolerance, &what)?,
                    (got, want) => assert_eq!(got.is_some(), want.is_some(), "{what}"),
                }
            }
        }
    }
    Ok(())
}

#[test]
fn half_precision_outputs_are_close() -> Result<()> {
    let Fixture { shared, cases } = fixture();
    let case = |name: &str| cases.iter().find(|case| case.name == name).expect("a case of that name");
    // candle has no bf16 matrix product on a CPU, and only the box terms do without one.
    for (case, dtype, tolerance) in [(case("everything"), DType::F16, 3e-3), (case("tag"), DType::BF16, 2e-2)]
    {
        let output = forward(&shared, case, &variables(&shared, case, dtype)?)?;
        assert_eq!(output.dtype(), dtype);
        assert_close(&output, &case.output, tolerance, &format!("{dtype:?}"))?;
    }
    Ok(())
}
