//! Every op on one backend against its reference on the CPU: forward and backward, at edge sizes,
//! with random weights and with dropout on.

mod attention;
mod conv;
mod dense;
mod linear;

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::dropout::{Dropout, Places};
use crate::{Backend, Key, Quantize};

/// The largest error of `got`, relative to the largest value of `want`. Any NaN or infinity gives
/// NaN or infinity, which is below no tolerance.
pub fn relative_error(got: &Tensor, want: &Tensor) -> Result<f64> {
    let (error, scale) = error_and_scale(got, want)?;
    Ok(error / scale.max(f64::MIN_POSITIVE))
}

fn error_and_scale(got: &Tensor, want: &Tensor) -> Result<(f64, f64)> {
    if got.dims() != want.dims() {
        bail!("shape {:?} differs from the expected {:?}", got.dims(), want.dims());
    }
    let values = |x: &Tensor| {
        x.contiguous()?.to_device(&Device::Cpu)?.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>()
    };
    let (mut error, mut scale) = (0f64, 0f64);
    for (got, want) in values(got)?.into_iter().zip(values(want)?) {
        let difference = (got - want).abs();
        if !difference.is_finite() {
            return Ok((f64::NAN, 1.0));
        }
        (error, scale) = (error.max(difference), scale.max(want.abs()));
    }
    Ok((error, scale))
}

/// How one op did over all its cases.
#[derive(Clone, Debug)]
pub struct Report {
    /// The op.
    pub op: &'static str,
    /// The number of tensors compared.
    pub compared: usize,
    /// The largest error, relative to the size of what was expected.
    pub error: f64,
    /// The case and tensor with that error.
    pub worst: String,
    /// The largest error allowed.
    pub tolerance: f64,
}

impl Report {
    /// With nothing compared yet.
    pub fn new(op: &'static str, tolerance: f64) -> Self {
        Self { op, compared: 0, error: 0.0, worst: String::new(), tolerance }
    }

    /// Counts one tensor's error. A NaN is worse than any other.
    pub fn note(&mut self, error: f64, what: impl FnOnce() -> String) {
        self.compared += 1;
        if error.is_nan() || error > self.error {
            (self.error, self.worst) = (error, what());
        }
    }

    /// Whether every tensor was within tolerance.
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }
}

/// The largest relative error allowed of an op on this backend.
pub fn tolerance(backend: &Backend) -> f64 {
    match backend.dtype() {
        DType::BF16 => 2e-2,
        _ if backend.device().is_cpu() => 5e-5,
        _ => 1e-3,
    }
}

/// Checks every op, one as each item is asked for.
pub fn all(backend: &Backend) -> impl Iterator<Item = Result<Report>> {
    type Cases = fn(&mut Checker) -> Result<()>;
    let ops: [(&str, Cases); 12] = [
        ("matmul", dense::matmul),
        ("linear", linear::cases),
        ("norm", dense::norm),
        ("dropout", dense::dropout),
        ("activation", dense::activation),
        ("loss", dense::loss),
        ("adam", dense::adam),
        ("rows", dense::rows),
        ("bias", dense::bias),
        ("top-k", dense::top_k),
        ("attention", attention::cases),
        ("conv", conv::cases),
    ];
    ops.into_iter().map(move |(op, cases)| {
        let mut checker = Checker { backend, report: Report::new(op, tolerance(backend)), cancelled: 1.0 };
        cases(&mut checker).map(|()| checker.report)
    })
}

/// The backend with int8, if it has that.
fn quantized(backend: &Backend) -> Backend {
    backend.clone().for_inference(Some(Quantize::Int8)).unwrap_or_else(|_| backend.clone())
}

struct Checker<'a> {
    backend: &'a Backend,
    report: Report,
    /// What an error is relative to where the result is zero: the size of the terms that cancel.
    cancelled: f64,
}

/// The same seeded inputs for each backend.
struct Draw<'a> {
    backend: &'a Backend,
    key: Key,
}

type Named = Vec<(&'static str, Tensor)>;

impl Checker<'_> {
    fn case(&mut self, name: &str, run: impl Fn(&Backend, &mut Draw) -> Result<Named>) -> Result<()> {
        let on = |backend| run(backend, &mut Draw { backend, key: Key::new(0).named(name) });
        let reference = Backend::reference(&Device::Cpu);
        for ((what, got), (_, want)) in on(self.backend)?.into_iter().zip(on(&reference)?) {
            let (error, scale) = error_and_scale(&got, &want)?;
            let scale = if scale < 1e-3 { self.cancelled } else { scale };
            self.report.note(error / scale, || format!("{what} of {name}"));
        }
        Ok(())
    }
}

impl Draw<'_> {
    fn next(&mut self) -> Key {
        self.key = self.key.fold(0);
        self.key
    }

    fn normal(&mut self, shape: &[usize], deviation: f32) -> Result<Tensor> {
        self.next().normal(shape, deviation, self.backend.device())
    }

    /// In the backend's dtype, from values that bf16 holds exactly.
    fn operand(&mut self, shape: &[usize], deviation: f32) -> Result<Tensor> {
        let values = self.next().normal(shape, deviation, &Device::Cpu)?.to_dtype(DType::BF16)?;
        values.to_dtype(self.backend.dtype())?.to_device(self.backend.device())
    }

    fn below(&mut self, bound: usize) -> u32 {
        self.next().bits() % bound as u32
    }

    fn places(&mut self, tokens: usize) -> Places {
        Places::new([(self.next().bits().into(), tokens)])
    }

    fn dropout(&mut self, rate: f32, tokens: usize) -> Result<Option<Dropout>> {
        Dropout::new(rate, self.next(), &self.places(tokens))
    }
}
