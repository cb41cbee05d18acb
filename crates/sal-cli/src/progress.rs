//! Progress on stderr: a bar on a terminal, and a line now and then in a log.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use sal_train::Event;

const LOG_EVERY: Duration = Duration::from_secs(10);

/// Progress through some work.
pub struct Progress {
    bar: ProgressBar,
    logged: Instant,
    /// A running mean of the loss.
    loss: Option<f64>,
}

impl Progress {
    /// For `total` units of `what`, if that is known.
    pub fn new(what: impl Into<std::borrow::Cow<'static, str>>, total: impl Into<Option<u64>>) -> Self {
        let (bar, template) = match total.into() {
            Some(total) => {
                (ProgressBar::new(total), "{prefix} {bar:30} {pos}/{len} [{elapsed} + {eta}] {msg}")
            }
            None => (ProgressBar::no_length(), "{prefix} {pos} [{elapsed}] {msg}"),
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: bar.with_style(style).with_prefix(what), logged: Instant::now(), loss: None }
    }

    /// Counts `done` more units.
    pub fn advance(&mut self, done: usize) {
        let bar = &self.bar;
        bar.inc(done as u64);
        let (position, total) = (bar.position(), bar.length());
        if bar.is_hidden() && (self.logged.elapsed() >= LOG_EVERY || Some(position) == total) {
            self.logged = Instant::now();
            let total = total.map_or(String::new(), |total| format!("/{total}"));
            eprintln!("{} {position}{total} [{:.1?}] {}", bar.prefix(), bar.elapsed(), bar.message());
        }
    }

    /// Takes the bar off the terminal while `write` runs.
    pub fn hidden<T>(&self, write: impl FnOnce() -> T) -> T {
        self.bar.suspend(write)
    }

    /// Shows a training run's news.
    pub fn show(&mut self, event: Event) {
        match event {
            Event::Step { loss, rate, .. } => {
                let mean = self.loss.map_or(loss, |mean| 0.9 * mean + 0.1 * loss);
                self.loss = Some(mean);
                self.bar.set_message(format!("loss {mean:.3}, rate {rate:.1e}"));
                self.advance(1);
            }
            Event::Skipped { step } => {
                self.bar.suspend(|| eprintln!("checkpoint-{step} is damaged, so it is skipped and renamed"))
            }
            Event::Resumed { step } => {
                self.bar.suspend(|| eprintln!("resuming from checkpoint-{step}"));
                self.bar.set_position(step);
                self.bar.reset_eta();
            }
            Event::Collapsed { step } => self
                .bar
                .suspend(|| eprintln!("step {step}: the outputs have collapsed; not kept as the best")),
            Event::Validated { validation, best } => self.bar.suspend(|| {
                let note = if best { " (best so far, saved)" } else { "" };
                eprintln!("step {}: validation score {:.2}{note}", validation.step, validation.score);
            }),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.abandon();
    }
}
