//! The bias and its gradient against PyTorch. `tests/oracle/components.py` writes the fixture.

use candle_core::{DType, Device, Tensor, Var};
use sal_scp::{Result, ScpBias, ScpConfig};
use serde::Deserialize;

#[derive(Deserialize)]
struct Fixture {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    config: ScpConfig,
    heads: usize,
    boxes: Vec<Vec<Option<[f32; 4]>>>,
    table: Vec<f32>,
    bias: Vec<f32>,
    upstream: Vec<f32>,
    table_grad: Vec<f32>,
}

fn cases() -> Vec<Case> {
    let fixture: Fixture =
        serde_json::from_str(include_str!("fixtures/oracle.json")).expect("a valid fixture");
    assert!(!fixture.cases.is_empty());
    fixture.cases
}

fn table(case: &Case) -> Result<Tensor> {
    Ok(Tensor::from_slice(&case.table, (case.table.len() / case.heads, case.heads), &Device::Cpu)?)
}

#[track_caller]
fn assert_close(got: &Tensor, want: &[f32], tolerance: f32, case: &Case) -> Result<()> {
    let got = got.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>()?;
    assert_eq!(got.len(), want.len(), "{:?}", case.config);
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        assert!((got - want).abs() <= tolerance, "{:?}, value {index}: {got} is not {want}", case.config);
    }
    Ok(())
}

#[test]
fn the_dense_bias_and_its_gradient_match() -> Result<()> {
    for case in cases() {
        let table = Var::from_tensor(&table(&case)?)?;
        let bias = ScpBias::from_table(case.config, table.as_tensor().clone())?.dense(&case.boxes)?;
        assert_eq!(bias.dims(), [4, case.heads, 9, 9]);
        assert_close(&bias, &case.bias, 0.0, &case)?;

        let upstream = Tensor::from_slice(&case.upstream, bias.shape(), &Device::Cpu)?;
        let grads = (bias * upstream)?.sum_all()?.backward()?;
        assert_close(grads.get(&table).expect("a gradient for the table"), &case.table_grad, 1e-5, &case)?;
    }
    Ok(())
}

#[test]
fn the_dense_bias_keeps_the_tables_dtype() -> Result<()> {
    for case in cases() {
        for (dtype, tolerance) in [(DType::F64, 0.0), (DType::F16, 2e-3), (DType::BF16, 2e-2)] {
            let bias =
                ScpBias::from_table(case.config, table(&case)?.to_dtype(dtype)?)?.dense(&case.boxes)?;
            assert_eq!(bias.dtype(), dtype);
            assert_close(&bias, &case.bias, tolerance, &case)?;
        }
    }
    Ok(())
}
