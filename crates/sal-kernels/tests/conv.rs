//! Convolution and pooling against candle's own, which also vouches for their reference.

use candle_core::{Device, Result, Tensor};
use sal_kernels::conv::{Activation, Conv, Geometry, max_pool};
use sal_kernels::verify::relative_error;
use sal_kernels::{Backend, Key};

const CPU: Device = Device::Cpu;

fn channels_last(x: &Tensor) -> Result<Tensor> {
    x.permute((0, 2, 3, 1))?.contiguous()
}

#[test]
fn results_equal_those_of_candle() -> Result<()> {
    let x = Key::new(1).normal((2, 6, 9, 22), 1.0, &CPU)?;
    for backend in [Backend::new(&CPU)?, Backend::reference(&CPU)] {
        for (size, stride, padding, groups) in [(1, 1, 0, 1), (7, 2, 3, 1), (3, 1, 1, 6), (3, 2, 1, 2)] {
            let weight = Key::new(2).normal((6, 6 / groups, size, size), 1.0, &CPU)?;
            let want = channels_last(&x.conv2d(&weight, padding, stride, 1, groups)?)?;
            let geometry = Geometry { stride: (stride, stride), padding: (padding, padding), groups };
            let conv = Conv::new(&backend, &weight, None, geometry, Activation::None)?;
            let error = relative_error(&conv.forward(&channels_last(&x)?, None)?, &want)?;
            assert!(error < 1e-5, "{backend}, {geometry:?}: {error}");
        }
        let geometry = Geometry { stride: (2, 2), ..Geometry::default() };
        let pooled = max_pool(&backend, &channels_last(&x)?, (3, 3), geometry)?;
        assert_eq!(relative_error(&pooled, &channels_last(&x.max_pool2d_with_stride(3, 2)?)?)?, 0.0);
    }
    Ok(())
}

#[test]
fn results_do_not_depend_on_the_thread_count() -> Result<()> {
    let run = || {
        let weight = Key::new(3).normal((24, 120, 3, 3), 1.0, &CPU)?;
        let conv = Conv::new(&Backend::new(&CPU)?, &weight, None, Geometry::default(), Activation::Silu)?;
        conv.forward(&Key::new(4).normal((1, 13, 19, 120), 1.0, &CPU)?, None)?.flatten_all()?.to_vec1::<f32>()
    };
    let on =
        |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("a pool").install(run);
    assert!(on(1)? == on(5)?);
    Ok(())
}

#[test]
fn misuse_is_an_error() -> Result<()> {
    let (backend, plain) = (Backend::new(&CPU)?, Geometry::default());
    let (weight, x) =
        (Key::new(5).normal((4, 2, 3, 3), 1.0, &CPU)?, Key::new(6).normal((1, 3, 3, 2), 1.0, &CPU)?);
    let run = |geometry, x: &Tensor, residual| {
        Conv::new(&backend, &weight, None, geometry, Activation::None)?.forward(x, residual)
    };
    run(plain, &x, None)?;
    let failures = [
        (run(Geometry { groups: 0, ..plain }, &x, None), "into 0 groups"),
        (run(Geometry { groups: 2, ..plain }, &x, None), "of 4 channels was given 2"),
        (run(Geometry { stride: (0, 1), ..plain }, &x, None), "does not fit"),
        (run(Geometry { padding: (3, 0), ..plain }, &x, None), "does not fit"),
        (run(plain, &x.narrow(1, 0, 2)?, None), "does not fit"),
        (run(plain, &x, Some(&x)), "expected [1, 1, 1, 4]"),
    ];
    for (result, cause) in failures {
        let message = result.expect_err(cause).to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}
