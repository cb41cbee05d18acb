//! Cases for linear layers as inference runs them.

use candle_core::{Result, Tensor};

use super::{Checker, Draw, Named, quantized};
use crate::activation::{Activation, Function};
use crate::linear::Linear;
use crate::{Backend, Init, Params, Plan, Uses};

/// Tokens, inputs, and the outputs of each of two parts: either side of a vector, a block and a strip.
const SHAPES: [(usize, usize, usize); 5] =
    [(1, 2, 1), (6, 40, 65), (7, 33, 130), (65, 1100, 17), (400, 24, 64)];

pub(super) fn cases(checker: &mut Checker) -> Result<()> {
    for (tokens, inputs, outputs) in SHAPES {
        checker.case(&format!("{tokens} x {inputs} x 2 x {outputs}"), |backend, draw| {
            let x = draw.operand(&[tokens, inputs], 1.0)?;
            let weights = [draw.operand(&[outputs, inputs], 0.1)?, draw.operand(&[outputs, inputs], 0.1)?];
            run(&backend.clone().for_inference(None)?, draw, &x, weights)
        })?;
        // 8 bits hold these values exactly. They reach the ends of both ranges, where sums could saturate.
        checker.case(&format!("{tokens} x {inputs} x 2 x {outputs} in int8"), |backend, draw| {
            let ends = Tensor::new(&[[-100f32, 154.0]], backend.device())?.repeat((tokens, 1))?;
            let x = draw.normal(&[tokens, inputs], 200.0)?.round()?.clamp(-100f32, 154f32)?;
            x.slice_set(&ends, 1, 0)?;
            let mut weight = || draw.normal(&[outputs, inputs], 1.0)?.round()?.clamp(-1f32, 1f32)? / 64.0;
            let weights = [weight()?, weight()?];
            run(&quantized(backend), draw, &x.to_dtype(backend.dtype())?, weights)
        })?;
    }
    Ok(())
}

fn run(backend: &Backend, draw: &mut Draw, x: &Tensor, weights: [Tensor; 2]) -> Result<Named> {
    let (mut plan, outputs) = (Plan::default(), 2 * weights[0].dim(0)?);
    let weight =
        plan.stack(["first", "second"].map(|name| (name.into(), Init::Constant(0.0))), weights[0].dims());
    let layer = Linear { weight, bias: Some(plan.add("bias", &[outputs], Init::Constant(0.0))) };
    let (bias, uses) =
        (draw.normal(&[outputs], 1.0)?, Uses { linear: vec![layer.weight.clone()], rows: Vec::new() });
    let params = Params::load(plan, &uses, backend, |name| {
        Ok(if name == "bias" { &bias } else { &weights[usize::from(name == "second")] }.clone())
    })?;
    let activated = |gated| layer.activated(&params, x, Activation { function: Function::Gelu, gated });
    // By the last of these, an f32 weight has been laid out for good.
    Ok(vec![
        ("plain", layer.forward(&params, x)?),
        ("activated", activated(false)?),
        ("gated", activated(true)?),
        ("added", layer.added_to(&params, x, &draw.normal(&[x.dim(0)?, outputs], 1.0)?)?),
        ("with no bias", Linear::new(layer.weight.clone()).forward(&params, x)?),
        ("f32", layer.precise(&params, x)?),
    ])
}
