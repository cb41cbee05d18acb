//! Captions for scientific figures, as in the winning system of the ICCV 2023 SciCap challenge: a
//! summariser reads a figure's OCR, mentions and refined paragraph, BRIO teaches it to rank its own
//! candidates, and consensus picks among several models' captions.
//!
//! ```no_run
//! use candle_core::Device;
//! use sal_caption::{Captioner, Settings, Training};
//! use sal_data::{ModelFiles, read_figures};
//! use sal_kernels::Backend;
//!
//! let (train, val) = (read_figures("train.json")?, read_figures("val.json")?);
//! let backend = Backend::new(&Device::Cpu)?;
//!
//! let files = ModelFiles::open(sal_caption::DEFAULT_MODEL)?;
//! let captioner = Captioner::load(&files, &backend, Ok::<Settings, sal_caption::CaptionError>)?;
//! Training::new(&captioner, &train, &val)?.run("model", |event| eprintln!("{event:?}"))?;
//! let captions = captioner.captions(&val, |_| ())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod candidates;
mod captioner;
mod error;
mod input;
mod settings;
mod stages;
mod training;

pub use candidates::{Candidates, read_candidates, write_candidates};
pub use captioner::{Captioner, DEFAULT_MODEL, load_backbone};
pub use error::{CaptionError, Result};
pub use input::Summary;
pub use settings::{CandidateSettings, InputSettings, Settings};
pub use stages::{consensus, refine};
pub use training::Training;
