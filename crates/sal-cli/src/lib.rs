//! What the `sal` binary and the examples share: choosing a device, reading settings, and progress.

mod device;
mod progress;
mod settings;

pub use device::DeviceChoice;
pub use progress::Progress;
pub use settings::Overrides;
