//! Objects and visual features, from DETR and ViT checkpoints in transformers' format.
//!
//! Both networks only infer, and always in f32, so that features do not depend on the device's default
//! precision. Feature maps are `[1, height, width, channels]`, and tokens `[tokens, width]`.

mod checkpoint;
mod detector;
mod detr;
mod layers;
mod processor;
mod resize;
mod resnet;
mod roi;
mod vit;

pub use detector::{Detector, ObjectSettings, Queries, Regions};
pub use vit::Vit;
