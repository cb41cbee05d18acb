#![doc = include_str!("../README.md")]

mod learning;
mod model;

use anyhow::Result;
use sal_kernels::Backend;
use sal_kernels::verify::{self, Report};

pub use learning::learning;
pub use model::{decoding, repeatability, step};

/// How one check went.
#[derive(Clone, Debug)]
pub struct Finding {
    /// What was checked.
    pub name: &'static str,
    /// Whether it held.
    pub passed: bool,
    /// The figures behind that.
    pub detail: String,
}

impl From<Report> for Finding {
    fn from(report: Report) -> Self {
        let Report { op, compared, error, tolerance, ref worst } = report;
        let place = if report.passed() { String::new() } else { format!(", in {worst}") };
        let detail = format!("{compared} tensors, worst error {error:.1e} of {tolerance:.0e} allowed{place}");
        Self { name: op, passed: report.passed(), detail }
    }
}

/// Every op against its reference on the CPU, then [`step`], [`repeatability`] and [`decoding`].
/// Each runs as it is asked for.
pub fn all(backend: &Backend) -> impl Iterator<Item = Result<Finding>> {
    let ops = verify::all(backend).map(|report| Ok(report?.into()));
    ops.chain([step, repeatability, decoding].into_iter().map(move |check| check(backend)))
}
