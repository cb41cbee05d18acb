//! A self-contained HTML page for a training run, for predictions, or for both. No tensors.
//!
//! ```
//! use sal_data::Answered;
//! use sal_report::{Predictions, Report, Results, Scene};
//!
//! let answered = vec![Answered { id: 7.into(), prediction: "stop".into(), answers: vec!["Stop".into()] }];
//! let predictions = Predictions {
//!     file: "predictions.json".into(),
//!     annotations: "val.json".into(),
//!     results: Results::Answers { answered, benchmark: None },
//! };
//! let report = Report { predictions: Some(predictions), ..Report::default() };
//!
//! // Only the examples that the page shows are looked up.
//! let html = report.render(|_| Ok(Scene { question: "Is <b> bold?".into(), ..Scene::default() }))?;
//! assert!(html.contains("Is &lt;b&gt; bold?"));
//! # Ok::<(), sal_report::ReportError>(())
//! ```
//!
//! The page has no script and loads nothing. Text is escaped wherever it goes, and paths are cut to their last
//! part. Its size depends on [`Report::examples`] and the number of heads, and not on the length of the run,
//! the number of predictions or the length of any text.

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
