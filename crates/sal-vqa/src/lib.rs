//! *Separate and Locate* (SaL): T5 with TSS and SCP, for questions about text in images.
//!
//! ```no_run
//! use candle_core::Device;
//! use sal_data::{Images, ModelFiles, Sources};
//! use sal_kernels::Backend;
//! use sal_vqa::{Sal, Settings, Training};
//!
//! let images = Images::open(&Sources { ocr: vec!["ocr.json".into()], ..Sources::default() })?;
//! let (train, val) = (images.records("train.json")?, images.records("val.json")?);
//! let backend = Backend::new(&Device::Cpu)?;
//!
//! let mut settings = Settings::default().with_features_of(&train);
//! settings.record_inputs(&train, None)?;
//! let sal = Sal::pretrained(&ModelFiles::open("google-t5/t5-base")?, settings, &backend)?;
//! let best = Training::new(&sal, &train, &val)?.run("model", |event| eprintln!("{event:?}"))?;
//! println!("accuracy {:.1}", best.score);
//!
//! let (answers, _) = Sal::load(&ModelFiles::open("model")?, None, &backend)?.answer(&val, |_| ())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answers;
mod coverage;
mod error;
mod example;
mod folder;
mod inputs;
mod model;
mod prefetch;
mod settings;
mod training;

pub use coverage::Coverage;
pub use error::{Result, VqaError};
pub use example::Summary;
pub use inputs::Inputs;
pub use model::Sal;
pub use settings::{AnswerLoss, AnswerSettings, ScpSettings, Settings};
pub use training::Training;
