//! The Rust side of benches/vision.py: `features_speed DETR_DIR VIT_DIR`.
//!
//! Each line of standard input is `["regions" or "patches", image, boxes]`. The reply is a line with the
//! seconds from decoded pixels to features, and the results.

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;

use candle_core::Device;
use sal_data::{ModelFiles, Word};
use sal_kernels::Backend;
use sal_vision::{Detector, Vit, open_image};
use serde_json::json;

/// As in the `sal` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [detr, vit] = &arguments[..] else { return Err("usage: features_speed DETR_DIR VIT_DIR".into()) };
    let backend = Backend::new(&Device::Cpu)?;
    let detector = Detector::load(&ModelFiles::open_dir(detr)?, &backend)?;
    let vit = Vit::load(&ModelFiles::open_dir(vit)?, &backend)?;
    for line in std::io::stdin().lines() {
        let (work, path, boxes): (String, PathBuf, Vec<[f32; 4]>) = serde_json::from_str(&line?)?;
        let words: Vec<Word> =
            boxes.iter().map(|&bbox| Word { text: "a".into(), bbox: Some(bbox) }).collect();
        let (image, start) = (open_image(path)?, Instant::now());
        let results = match work.as_str() {
            "patches" => vec![vit.patches(&image)?],
            _ => detector
                .regions(&image, &words)
                .map(|found| vec![found.word_features, found.object_features])?,
        };
        let seconds = start.elapsed().as_secs_f64();
        println!(
            "{}",
            json!([seconds, results.iter().flat_map(|matrix| &matrix.values).collect::<Vec<_>>()])
        );
    }
    Ok(())
}
