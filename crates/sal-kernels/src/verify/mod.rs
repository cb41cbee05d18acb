//! Every op on one backend against its reference on the CPU: forward and backward, at edge sizes,
//! with random weights and with dropout on.

mod attention;
mod dense;

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::dropout::{Dropout, Places};
use crate::{Backend, Key};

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
    let values =
        |x: &Tensor| x.to_device(&Device::Cpu)?.flatten_all()?.to_dtype(DType::F64)?.to_vec1::<f64>();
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
    /// The largest error, relative to the largest expected value of its tensor, or to 1 if that is
    /// more. Inputs have unit scale.
    pub error: f64,
    /// The case and tensor with that error.
    pub worst: String,
    /// The largest error allowed.
    pub tolerance: f64,
}

impl Report {
    /// Whether every tensor was within tolerance.
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }
}

/// Checks every op, one as each item is asked for.
pub fn all(backend: &Backend) -> impl Iterator<Item = Result<Report>> {
    type Cases = fn(&mut Checker) -> Result<()>;
    let ops: [(&str, Cases); 9] = [
        ("matmul", dense::matmul),
        ("norm", dense::norm),
        ("dropout", dense::dropout),
        ("activation", dense::activation),
        ("loss", dense::loss),
        ("adam", dense::adam),
        ("rows", dense::rows),
        ("argmax", dense::argmax),
        ("attention", attention::cases),
    ];
    ops.into_iter().map(move |(op, cases)| {
        let report = Report { op, compared: 0, error: 0.0, worst: String::new(), tolerance: 5e-5 };
        let mut checker = Checker { backend, report };
        cases(&mut checker).map(|()| checker.report)
    })
}

struct Checker<'a> {
    backend: &'a Backend,
    report: Report,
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
            let (error, report) = (error / scale.max(1.0), &mut self.report);
            report.compared += 1;
            if error.is_nan() || error > report.error {
                (report.error, report.worst) = (error, format!("{what} of {name}"));
            }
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
