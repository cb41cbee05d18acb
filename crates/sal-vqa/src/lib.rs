//! *Separate and Locate* (SaL): T5 with TSS and SCP, for questions about text in images.
//!
//! ```no_run
//! use candle_core::Device;
//! use sal_data::{ModelFiles, read_ocr, read_records};
//! use sal_kernels::Backend;
//! use sal_vqa::{Sal, Settings, Training};
//!
//! let ocr = read_ocr(["ocr.json"])?;
//! let (train, val) = (read_records("train.json", Some(&ocr))?, read_records("val.json", Some(&ocr))?);
//! let backend = Backend::new(&Device::Cpu)?;
//!
//! let sal = Sal::pretrained(&ModelFiles::open("google-t5/t5-base")?, Settings::default(), &backend)?;
//! let best = Training::new(&sal, &train, &val)?.run("model".as_ref(), |event| eprintln!("{event:?}"))?;
//! println!("accuracy {:.1}", best.score);
//!
//! let (answers, _) = Sal::load(&ModelFiles::open("model")?, None, &backend)?.answer(&val, |_| ())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answers;
mod error;
mod example;
mod folder;
mod model;
mod settings;
mod training;

pub use error::{Result, VqaError};
pub use example::Summary;
pub use model::Sal;
pub use settings::{AnswerLoss, AnswerSettings, ScpSettings, Settings};
pub use training::Training;
