//! Times chat refinement on the first records of a SciCap file, and prints a line of JSON for each.
//!
//! ```sh
//! cargo run -p sal-refine --features hub --example refine_speed -- MODEL val.json 8 > run.jsonl
//! python tests/oracle/refine.py compare run.jsonl
//! ```

use std::error::Error;
use std::time::Instant;

use candle_core::Device;
use sal_data::{ModelFiles, read_json};
use sal_refine::{ChatRefiner, RefineSettings};
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct File {
    annotations: Vec<Record>,
}

#[derive(Deserialize)]
struct Record {
    mention: Vec<Vec<String>>,
    paragraph: Vec<String>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, file, count] = &arguments[..] else {
        return Err("usage: refine_speed MODEL ANNOTATIONS COUNT".into());
    };
    let settings = RefineSettings::default();
    let refiner = ChatRefiner::load(&ModelFiles::open(model)?, &settings, &Device::Cpu)?;
    for record in read_json::<File>(file)?.annotations.iter().take(count.parse()?) {
        let start = Instant::now();
        let message = refiner.message(&record.mention.concat(), &record.paragraph)?;
        let reply = refiner.reply(&message)?;
        let row = json!({
            "seconds": start.elapsed().as_secs_f64(),
            "model": model,
            "max_new_tokens": settings.max_new_tokens,
            "message": message,
            "prompt_ids": refiner.prompt_ids(&message)?,
            "reply": reply,
        });
        println!("{row}");
    }
    Ok(())
}
