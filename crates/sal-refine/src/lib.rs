//! Shortens a figure's paragraphs to what they say about that figure (the captioning paper, section 3.3).
//!
//! ```
//! use sal_refine::{ExtractiveRefiner, Item, Refiner, most_named, read_refined, refine_all};
//!
//! let mentions = ["Fig. 3b shows the loss.".to_owned()];
//! let paragraphs = ["We follow Li et al. here. Fig. 3b shows the loss. Table II has the rest.".to_owned()];
//! assert_eq!(most_named(&mentions).unwrap().to_string(), "Figure 3");
//!
//! let refiner = ExtractiveRefiner { neighbours: 0 };
//! assert_eq!(refiner.refine(&mentions, &paragraphs)?, "Fig. 3b shows the loss.");
//!
//! // Results are saved as they come, so a second call has nothing left to do.
//! let dir = tempfile::tempdir()?;
//! let path = dir.path().join("refined.jsonl");
//! let item = Item { id: &7.into(), mentions: &mentions, paragraphs: &paragraphs };
//! refine_all(&refiner, &[item], &path, |_done| {})?;
//! assert_eq!(read_refined(&path)?.get(item)?, "Fig. 3b shows the loss.");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`ChatRefiner`] asks a Llama chat model, as the paper does, and [`ExtractiveRefiner`] needs no model.
//! [`RefineSettings::open`] gives either. The `hub` feature lets a model be named by its hub id.

mod chat;
mod error;
mod extractive;
mod hash;
mod label;
mod refiner;
mod sentences;
mod store;

pub use chat::ChatRefiner;
pub use error::{RefineError, Result};
pub use extractive::ExtractiveRefiner;
pub use label::{Label, labels, most_named};
pub use refiner::{PAPER_PROMPT, RefineSettings, Refiner};
pub use sentences::sentences;
pub use store::{Item, Refined, read_refined, refine_all};
