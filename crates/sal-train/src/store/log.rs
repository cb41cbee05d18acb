//! `log.jsonl`, and the TensorBoard events that mirror it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use sal_data::write_atomic;
use serde::{Deserialize, Serialize};

use super::{failed, names_in, tensorboard};
use crate::{Event, Result, TrainError};

/// The name of a run's log in its folder.
pub const LOG_FILE: &str = "log.jsonl";

#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(flatten)]
    event: Event,
    /// Seconds since 1970.
    time: f64,
}

impl Line {
    fn now(event: Event) -> Self {
        Self { event, time: now() }
    }

    fn json(&self) -> io::Result<Vec<u8>> {
        Ok([serde_json::to_vec(self)?, b"\n".into()].concat())
    }
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// The steps and validations that the run in `dir` has logged. It may still be running.
pub fn read_log(dir: &Path) -> Result<Vec<Event>> {
    let path = dir.join(LOG_FILE);
    let text = sal_data::read_appended_text(&path)?;
    let mut events = Vec::new();
    for (line, number) in text.split_inclusive('\n').zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        match serde_json::from_str(line) {
            Ok(event) => events.push(event),
            // It is being written, or a kill cut it short.
            Err(error) if error.is_eof() && !line.ends_with('\n') => {}
            Err(source) => return Err(TrainError::Log { path, line: number, source }),
        }
    }
    Ok(events)
}

/// Both logs, open for appending.
pub(super) struct Log {
    lines: (File, PathBuf),
    events: (File, PathBuf),
}

impl Log {
    /// Cuts the log back to the end of `step`, whose validation is `validation`, and writes the
    /// events again from it. So no step is there twice.
    pub fn open(dir: &Path, step: u64, validation: Option<Event>) -> Result<Self> {
        let path = dir.join(LOG_FILE);
        let earlier = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.map_err(failed("read", &path))?,
        };
        // What a power cut left after the checkpoint need not be text.
        let parse =
            |text: &'_ [u8]| Some((serde_json::from_slice::<Line>(text).ok()?, [text, b"\n"].concat()));
        let mut kept: Vec<(Line, Vec<u8>)> = earlier.split(|&byte| byte == b'\n').filter_map(parse).collect();
        kept.retain(|(line, _)| match line.event {
            Event::Step { step: logged, .. } => logged <= step,
            other => other.step() < step,
        });
        if let Some(line) = validation.map(Line::now) {
            let text = line.json().map_err(failed("write", &path))?;
            kept.push((line, text));
        }
        write_atomic(&path, |out| kept.iter().try_for_each(|(_, text)| out.write_all(text)))?;

        for old in names_in(dir)?.into_iter().filter(|name| tensorboard::is_ours(name)) {
            fs::remove_file(dir.join(&old)).map_err(failed("remove", &dir.join(old)))?;
        }
        let events = dir.join(tensorboard::file_name(now()));
        write_atomic(&events, |out| {
            out.write_all(&tensorboard::header(kept.first().map_or_else(now, |(line, _)| line.time)))?;
            kept.iter().try_for_each(|(line, _)| out.write_all(&tensorboard::record(line.event, line.time)))
        })?;
        let append = |path: PathBuf| {
            let file = File::options().append(true).open(&path).map_err(failed("write", &path));
            file.map(|file| (file, path))
        };
        Ok(Self { lines: append(path)?, events: append(events)? })
    }

    pub fn append(&mut self, event: Event) -> Result<()> {
        let (line, (lines, path), (events, events_path)) =
            (Line::now(event), &mut self.lines, &mut self.events);
        line.json().and_then(|text| lines.write_all(&text)).map_err(failed("write", path))?;
        events.write_all(&tensorboard::record(event, line.time)).map_err(failed("write", events_path))
    }

    pub fn sync(&self) -> Result<()> {
        self.lines.0.sync_data().map_err(failed("write", &self.lines.1))
    }
}
