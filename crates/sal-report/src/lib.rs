#![doc = include_str!("../README.md")]

mod answers;
mod axis;
mod bias;
mod captions;
mod chart;
mod embed;
mod error;
mod marks;
mod page;
mod run;
mod scene;
mod view;

pub use bias::Bias;
pub use error::{Cause, ReportError, Result};
pub use page::{DEFAULT_EXAMPLES, MAX_EXAMPLES, Predictions, Report, Results};
pub use run::{Run, Step, Validation};
pub use scene::Scene;
