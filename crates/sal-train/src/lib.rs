#![doc = include_str!("../README.md")]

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
pub use store::{LOG_FILE, read_log};
pub use task::{Batch, Size, Task, Visit};
pub use trainer::train;
pub use variables::Variables;
