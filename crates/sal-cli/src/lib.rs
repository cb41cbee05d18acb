//! What the `sal` binary and the examples share: choosing a device, finding data, reading settings, and progress.
//! Linking it also sets the program's allocator.

mod device;
mod progress;
mod settings;
mod sources;

pub use device::{DeviceOptions, QuantizeOption, explain_out_of_memory};
pub use progress::Progress;
pub use settings::{Overrides, apply_toml};
pub use sources::{QuestionOptions, SourceOptions};

/// A training step frees and allocates hundreds of megabytes. glibc hands them back to the system
/// each time, and pays for them again in page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
