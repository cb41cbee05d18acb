//! The fused kernels against their references, at every SIMD level that this processor has.

use candle_core::{Device, Result, Tensor};
use sal_kernels::attention::{Attention, Bias, Buckets, Inputs, Layout, Span};
use sal_kernels::dropout::{Dropout, Places};
use sal_kernels::loss::{Loss, Targets};
use sal_kernels::rows::Indices;
use sal_kernels::{Backend, Isa, Key, matmul, verify};

const CPU: Device = Device::Cpu;

#[test]
fn every_op_equals_its_reference() -> Result<()> {
    for isa in Isa::available() {
        for report in verify::all(&Backend::cpu(isa)) {
            let report = report?;
            assert!(report.passed() && report.compared > 0, "{isa}: {report:?}");
        }
    }
    Ok(())
}

#[test]
#[cfg(feature = "cuda-emulation")]
fn every_cuda_kernel_equals_its_reference_when_run_on_the_cpu() -> Result<()> {
    use sal_kernels::Precision;
    for precision in [Precision::Bf16, Precision::F32] {
        for report in verify::all(&Backend::emulated_cuda().with_precision(precision)?) {
            let report = report?;
            println!("{precision:?}: {report:?}");
            assert!(report.passed() && report.compared > 0);
        }
    }
    Ok(())
}

#[test]
fn the_error_measure_fails_on_nan() -> Result<()> {
    let (clean, broken) = (Tensor::new(&[1f32, 2.0], &CPU)?, Tensor::new(&[f32::NAN, 2.0], &CPU)?);
    assert!(verify::relative_error(&broken, &clean)?.is_nan());
    assert!(verify::relative_error(&clean, &broken)?.is_nan());
    assert_eq!(verify::relative_error(&(&clean * 1.5)?, &clean)?, 0.5);
    Ok(())
}

#[test]
fn results_do_not_depend_on_the_thread_count() -> Result<()> {
    let run = || -> Result<Vec<Vec<f32>>> {
        let backend = Backend::new(&CPU)?;
        let (x, weight) =
            (Key::new(1).normal((300, 600), 1.0, &CPU)?, Key::new(2).normal((384, 600), 0.05, &CPU)?);
        let qkv = Inputs::Fused(matmul::product(&backend, &x, &weight.t()?)?);
        let mut op = Attention::new(Layout::within(&[100, 30, 170], false)?, 2);
        let table = Key::new(3).normal((3, 2), 1.0, &CPU)?;
        op.biases.push(Bias::within(table, Buckets::new([0, 1, 2])?, (0..300).collect()));
        let output = op.forward(&backend, &qkv)?;
        let grads = op.backward(&backend, &qkv, &output, &output.values)?;
        let d_weight = matmul::product(&backend, &grads.inputs.keys_values()?.t()?, &x)?;
        [&output.values, &grads.tables[0], &d_weight].iter().map(|x| x.flatten_all()?.to_vec1()).collect()
    };
    let on =
        |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("a pool").install(run);
    let one = on(1)?;
    assert!(one == on(3)? && one == on(16)?);
    Ok(())
}

fn mask(rate: f32, key: Key, sequences: &[(u64, usize)], width: usize) -> Result<Vec<Vec<f32>>> {
    let dropout = Dropout::new(rate, key, &Places::new(sequences.iter().copied()))?.expect("a positive rate");
    dropout.mask(&Backend::new(&CPU)?, width)?.to_vec2()
}

#[test]
fn dropout_has_its_rate_and_no_correlation() -> Result<()> {
    let dropped = |key| Ok::<_, candle_core::Error>(mask(0.1, key, &[(7, 1000)], 1000)?.concat());
    let (a, b) = (dropped(Key::new(1).fold(1))?, dropped(Key::new(1).fold(2))?);
    let both =
        |x: &[f32], y: &[f32]| x.iter().zip(y).filter(|pair| pair == &(&0.0, &0.0)).count() as f64 / 1e6;
    // Five standard deviations of a million independent draws.
    assert!((both(&a, &a) - 0.1).abs() < 1.5e-3);
    for (what, joint) in
        [("sites", both(&a, &b)), ("columns", both(&a, &a[1..])), ("rows", both(&a, &a[1000..]))]
    {
        assert!((joint - 0.01).abs() < 5e-4, "{what}: {joint}");
    }
    assert!(a.iter().all(|&factor| factor == 0.0 || factor == 1.0 / 0.9));
    Ok(())
}

#[test]
fn an_examples_mask_does_not_depend_on_its_batch() -> Result<()> {
    let batch = mask(0.5, Key::new(4), &[(10, 3), (11, 5)], 40)?;
    assert_eq!(batch[3..], mask(0.5, Key::new(4), &[(11, 5)], 40)?);
    assert_ne!(batch[..3], batch[3..6]);
    Ok(())
}

#[test]
fn nan_reaches_the_output() -> Result<()> {
    let backend = Backend::new(&CPU)?;
    let x = Key::new(5).normal((20, 48), 1.0, &CPU)?;
    x.slice_set(&Tensor::full(f32::NAN, (1, 48), &CPU)?.contiguous()?, 0, 19)?;
    let values =
        Attention::new(Layout::within(&[20], false)?, 1).forward(&backend, &Inputs::Fused(x.clone()))?.values;
    assert!(values.to_vec2::<f32>()?[0][0].is_nan());
    for loss in [Loss::Binary, Loss::CrossEntropy { smoothing: 0.0 }] {
        assert!(loss.mean(&backend, &x, &Targets::one_hot(0..20))?.0.to_scalar::<f32>()?.is_nan());
    }
    Ok(())
}

#[test]
fn misuse_is_an_error() -> Result<()> {
    let backend = Backend::new(&CPU)?;
    let x = Key::new(6).normal((4, 12), 1.0, &CPU)?;
    let square = x.narrow(0, 0, 3)?.reshape((6, 6))?;
    let attend = |op: Attention| op.forward(&backend, &Inputs::Fused(x.clone())).map(drop);
    let plain = Attention::new(Layout::within(&[4], false)?, 2);
    let biased = |rows: [u32; 1], codes: std::ops::Range<i32>| {
        let bias = Bias::within(x.reshape((24, 2))?, Buckets::new(rows)?, codes.collect());
        attend(Attention { biases: vec![bias], ..plain.clone() })
    };
    biased([23], 0..4)?;
    let failures = [
        (biased([24], 0..4), "outside a bias table"),
        (biased([0], 0..3), "3 codes for 4 queries"),
        (attend(Attention { heads: 3, ..plain.clone() }), "among 3 heads"),
        (attend(Attention { heads: 0, ..plain.clone() }), "among 0 heads"),
        (attend(Attention::new(Layout::within(&[5], false)?, 2)), "expected [5, 4]"),
        (Layout::within(&[2, 0], false).map(drop), "must have queries"),
        (Layout::new(vec![Span::new(0..2, 0..9)], 8, false).map(drop), "within 8 rows"),
        (Layout::new(vec![Span::new(0..2, 0..1)], 8, true).map(drop), "causal"),
        (matmul::product(&backend, &x, &x).map(drop), "expected [12, 12]"),
        (matmul::accumulate(&backend, &square, &square, &square), "share storage"),
        (Indices::from_iter([4]).gather(&backend, &x).map(drop), "outside a table"),
        (Loss::Binary.forward(&backend, &x, &Targets::one_hot(9..13)).map(drop), "outside the vocabulary"),
        (Dropout::new(1.0, Key::new(0), &Places::new([])).map(drop), "below 1"),
    ];
    for (result, cause) in failures {
        let message = result.expect_err(cause).to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}
