//! PegasusX, Pegasus and BART, trainable, on fused kernels.
//!
//! ```no_run
//! use candle_core::Device;
//! use sal_data::{ModelFiles, Tokenizer};
//! use sal_kernels::Backend;
//! use sal_seq2seq::{generate_text, search::Search};
//!
//! let files = ModelFiles::open("facebook/bart-large-cnn")?; // or a folder
//! let model = sal_pegasus::load(&files, &Backend::new(&Device::Cpu)?)?;
//! let search = Search::default().with_defaults_of(model.architecture())?;
//! let summaries = generate_text(&model, &Tokenizer::load(&files)?, &["A long article."], &search, |_| ())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The three are one network with a few differences:
//!
//! | | Norms | Positions | Attention biases | Encoder's attention |
//! | --- | --- | --- | --- | --- |
//! | PegasusX | Before each sub-layer | Sinusoids | No | Blocks and global tokens |
//! | Pegasus | Before each sub-layer | Sinusoids | Yes | Full |
//! | BART | After each sub-layer | Learned | Yes | Full |
//!
//! LayerDrop is not applied; the pretrained checkpoints set it to zero.

mod architecture;
mod config;
mod load;

pub use config::{Family, PegasusConfig};
pub use load::{MODEL_TYPES, load};
