//! The loss against PyTorch (`tests/oracle/brio.py` writes the fixture), and its edge cases.

use candle_core::{DType, Device, Tensor, Var};
use sal_brio::{Brio, BrioConfig, MAX_CANDIDATES, Ranking, Reduction, Result};
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    config: BrioConfig,
    examples: Vec<Example>,
    log_probs: Vec<f64>,
    cross_entropy: f64,
    scores: Vec<f64>,
    ranking: f64,
    total: f64,
    gradient: Vec<f64>,
}

#[derive(Deserialize)]
struct Example {
    lengths: Vec<usize>,
    qualities: Vec<f64>,
    marks: String,
}

fn cases() -> Vec<Case> {
    serde_json::from_str(include_str!("fixtures/oracle.json")).unwrap()
}

fn brio() -> Brio {
    Brio::new(BrioConfig::default()).unwrap()
}

fn vector(values: &[f32]) -> Tensor {
    Tensor::new(values, &Device::Cpu).unwrap()
}

#[track_caller]
fn assert_close(got: &Tensor, want: &[f64], tolerance: f64) {
    let got: Vec<f64> = got.flatten_all().unwrap().to_dtype(DType::F64).unwrap().to_vec1().unwrap();
    let close =
        got.iter().zip(want).all(|(got, want)| (got - want).abs() <= tolerance * want.abs().max(1e-2));
    assert!(got.len() == want.len() && close, "got {got:?}, want {want:?}");
}

#[track_caller]
fn assert_error(result: Result<impl std::fmt::Debug>, part: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(part), "{part:?} is not in {message:?}");
}

#[test]
fn scores_losses_and_gradient_equal_pytorch() -> Result<()> {
    assert_eq!(cases()[0].config, BrioConfig::default());
    for (dtype, tolerance) in [(DType::F64, 1e-12), (DType::F32, 1e-5)] {
        for case in cases() {
            let brio = Brio::new(case.config)?;
            let log_probs = Var::from_tensor(&Tensor::new(case.log_probs, &Device::Cpu)?.to_dtype(dtype)?)?;
            let lengths: Vec<usize> = case.examples.iter().flat_map(|each| each.lengths.clone()).collect();
            let rank =
                |each: &Example| Ranking::new(&each.qualities)?.without_identical(each.marks.as_bytes());
            let rankings = case.examples.iter().map(rank).collect::<Result<Vec<_>>>()?;

            let scores = brio.scores(&log_probs, &lengths)?;
            let ranking = brio.ranking_loss(&scores, &rankings)?;
            let total = brio.total(&Tensor::new(case.cross_entropy, &Device::Cpu)?, &ranking)?;
            assert_eq!((total.dtype(), total.rank()), (dtype, 0));
            assert_close(&scores, &case.scores, tolerance);
            assert_close(&ranking, &[case.ranking], tolerance);
            assert_close(&total, &[case.total], tolerance);
            assert_close(total.backward()?.get(&log_probs).unwrap(), &case.gradient, tolerance);
        }
    }
    Ok(())
}

#[test]
fn both_reductions_by_hand_in_any_order() -> Result<()> {
    // Best first, the scores are -3, -1, -2. The pairs cost 2.5 and 0 at one rank apart, and 2 at two.
    for (reduction, want) in [(Reduction::Sum, 4.5), (Reduction::MeanPerGap, 3.25)] {
        let brio = Brio::new(BrioConfig { scale: 1.0, margin: 0.5, reduction, ..BrioConfig::default() })?;
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let scores = vector(&order.map(|rank| [-3.0, -1.0, -2.0][rank]));
            let ranking = Ranking::new(&order.map(|rank| -(rank as f64)))?;
            assert_close(&brio.ranking_loss(&scores, &[ranking])?, &[want], 1e-6);
        }
    }
    Ok(())
}

#[test]
fn a_batch_without_pairs_has_zero_loss_and_gradient() -> Result<()> {
    let log_probs = Var::from_tensor(&vector(&[-1.0, -2.0, -3.0, -4.0]))?;
    let rankings = [Ranking::new(&[0.0, -0.0])?, Ranking::new(&[1.0, 2.0])?.without_identical(&["a", "a"])?];
    assert_eq!(rankings.each_ref().map(Ranking::pairs), [0, 0]);
    let loss = brio().ranking_loss(&brio().scores(&log_probs, &[1; 4])?, &rankings)?;
    assert_close(&loss, &[0.0], 0.0);
    assert_close(loss.backward()?.get(&log_probs).unwrap(), &[0.0; 4], 0.0);

    let nothing = brio().scores(&vector(&[]), &[])?;
    assert_close(&brio().ranking_loss(&nothing, &[Ranking::new(&[])?])?, &[0.0], 0.0);
    Ok(())
}

#[test]
fn half_precision_and_strided_input_is_summed_in_f32() -> Result<()> {
    // In bf16, a running sum of -1 stops at -256.
    let brio = Brio::new(BrioConfig { alpha: 0.0, ..BrioConfig::default() })?;
    for dtype in [DType::BF16, DType::F32] {
        let column = Tensor::full(-1f32, (301, 2), &Device::Cpu)?.to_dtype(dtype)?.t()?.get(0)?;
        assert_close(&brio.scores(&column, &[301])?, &[-301.0], 0.0);
    }
    Ok(())
}

#[test]
fn a_nan_score_reaches_the_loss() -> Result<()> {
    let loss = brio().ranking_loss(&vector(&[f32::NAN, -1.0]), &[Ranking::new(&[1.0, 0.0])?])?;
    assert!(loss.to_scalar::<f32>()?.is_nan());
    Ok(())
}

#[test]
fn inputs_that_do_not_fit_are_named() -> Result<()> {
    let three = vector(&[-1.0; 3]);
    assert_error(brio().scores(&three, &[2, 2]), "F32 [3], but must be floats of shape [4]");
    assert_error(brio().scores(&three, &[usize::MAX, 4]), "one for each token");
    assert_error(brio().scores(&three.unsqueeze(0)?, &[3]), "[1, 3]");
    assert_error(brio().scores(&three.to_dtype(DType::U32)?, &[3]), "U32");
    assert_error(brio().scores(&three, &[3, 0]), "candidate 1 has no tokens");
    assert_error(brio().ranking_loss(&three, &[Ranking::new(&[1.0, 0.0])?]), "one for each candidate");
    assert_error(brio().ranking_loss(&three, &[]), "no examples");
    assert_error(Ranking::new(&[0.0, f64::NAN]), "candidate 1 is NaN");
    assert_error(Ranking::new(&[0.0; MAX_CANDIDATES + 1]), "1025 candidates");
    assert_error(Ranking::new(&[0.0])?.without_identical(&[1, 2]), "but 2 candidates");
    Ok(())
}

#[test]
fn settings_are_checked() {
    let parse = |text| serde_json::from_str::<BrioConfig>(text);
    assert!(parse(r#"{"gamma": 1}"#).is_err() && parse(r#"{"reduction": "mean"}"#).is_err());
    assert_error(Brio::new(parse(r#"{"margin": -1}"#).unwrap()), "`margin` is -1");
    assert_error(Brio::new(parse(r#"{"scale": 0}"#).unwrap()), "`scale` is 0");
    assert_error(Brio::new(parse(r#"{"ranking_weight": 0, "cross_entropy_weight": 0}"#).unwrap()), "both 0");
    assert_error(Brio::new(BrioConfig { alpha: f64::NAN, ..BrioConfig::default() }), "`alpha` is NaN");
}
