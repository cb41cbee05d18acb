//! One training loop for every task, with checkpoints, logs and data parallelism. It sees
//! parameters and a task's loss, never a model type.
//!
//! ```
//! use candle_core::{Device, Tensor};
//! use candle_nn::Init;
//! use sal_kernels::{Backend, Key};
//! use sal_train::{Batch, Identity, Parameter, Recipe, Size, Task, TaskError, Variables, Visit, train};
//!
//! /// Learns the number 3.
//! struct Three(Variables, Tensor);
//!
//! impl Task for Three {
//!     fn examples(&self) -> usize { 1 }
//!     fn parameters(&self) -> Vec<Parameter> { self.0.parameters() }
//!     fn size(&self, _: Key, _: Visit) -> Size { Size { examples: 1, tokens: 1, labels: 1 } }
//!     fn accumulate(&mut self, batch: &Batch) -> Result<Tensor, TaskError> {
//!         let share = batch.visits.len() as f64 / batch.step.examples as f64;
//!         let loss = ((&self.1 - 3.0)?.sqr()?.sum_all()? * share)?;
//!         self.0.add_gradients(&loss.backward()?)?;
//!         Ok(loss)
//!     }
//!     fn validation_examples(&self) -> usize { 1 }
//!     fn predict(&mut self, _: &[usize]) -> Result<Vec<String>, TaskError> {
//!         Ok(vec![self.1.to_vec1::<f32>()?[0].to_string()])
//!     }
//!     fn score(&self, outputs: &[String]) -> Result<Option<f64>, TaskError> {
//!         Ok(Some(-(outputs[0].parse::<f64>()? - 3.0).abs()))
//!     }
//!     fn identity(&self) -> Result<Identity, TaskError> { Ok(Identity::default().with_data("target", [3])?) }
//!     fn describe(&self, _: &std::path::Path) -> Result<(), TaskError> { Ok(()) }
//! }
//!
//! let variables = Variables::new(Key::new(0), []);
//! let x = variables.builder(&Device::Cpu).get_with_hints(1, "x", Init::Const(0.0))?;
//! let (recipe, out) = (Recipe { steps: 200, learning_rate: 0.1, ..Recipe::default() }, tempfile::tempdir()?);
//! let best = train(&mut Three(variables, x), &recipe, &Backend::new(&Device::Cpu)?, &out, |_| ())?;
//! assert!(best.score > -0.01 && out.path().join("checkpoint-200/model.safetensors").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The `mpi` and `nccl` features let a [`Group`] of CPUs or GPUs share each step.

mod error;
mod event;
mod group;
mod identity;
mod optimizer;
mod recipe;
mod run;
mod sampler;
mod split;
mod store;
mod task;
mod trainer;
mod variables;

pub use error::{Result, TaskError, TrainError};
pub use event::{Event, Validation};
pub use group::{Engine, Group, Launch};
pub use identity::Identity;
pub use optimizer::{Optimizer, Parameter};
pub use recipe::Recipe;
pub use run::Run;
pub use store::read_log;
pub use task::{Batch, Size, Task, Visit};
pub use trainer::train;
pub use variables::Variables;
