//! One training loop for every task. It sees parameters and a task's loss, never a model type.
//!
//! ```
//! use candle_core::{Device, Tensor};
//! use candle_nn::Init;
//! use sal_kernels::{Backend, Key};
//! use sal_train::{Batch, Parameter, Recipe, Task, TaskError, Variables, train};
//!
//! /// Learns the number 3.
//! struct Three(Variables, Tensor);
//!
//! impl Task for Three {
//!     fn examples(&self) -> usize { 1 }
//!     fn parameters(&self) -> Vec<Parameter> { self.0.parameters() }
//!     fn accumulate(&mut self, _: &Batch) -> Result<Tensor, TaskError> {
//!         let loss = (&self.1 - 3.0)?.sqr()?.sum_all()?;
//!         self.0.add_gradients(&loss.backward()?)?;
//!         Ok(loss)
//!     }
//!     fn validate(&mut self) -> Result<Option<f64>, TaskError> {
//!         Ok(Some(-f64::from((self.1.to_vec1::<f32>()?[0] - 3.0).abs())))
//!     }
//!     fn save(&mut self) -> Result<(), TaskError> { Ok(()) }
//! }
//!
//! let variables = Variables::new(Key::new(0), []);
//! let x = variables.builder(&Device::Cpu).get_with_hints(1, "x", Init::Const(0.0))?;
//! let recipe = Recipe { steps: 200, learning_rate: 0.1, ..Recipe::default() };
//! let best = train(&mut Three(variables, x), &recipe, &Backend::new(&Device::Cpu)?, |_| ())?;
//! assert!(best.score > -0.01);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod optimizer;
mod recipe;
mod sampler;
mod task;
mod trainer;
mod variables;

pub use error::{Result, TaskError, TrainError};
pub use optimizer::{Optimizer, Parameter};
pub use recipe::Recipe;
pub use task::{Batch, Task, Visit};
pub use trainer::{Event, Validation, train};
pub use variables::Variables;
