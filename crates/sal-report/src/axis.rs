//! A chart's scales, with round numbers to label them.

use serde::Serialize;

use crate::view::place;

/// Round numbers cut a scale into about this many parts.
const PARTS: f64 = 5.0;

/// A labelled line across a chart.
#[derive(Serialize)]
pub(crate) struct Tick {
    /// Percent of the way along the scale.
    at: f64,
    label: String,
}

/// Values to percentages of a chart's side.
pub(crate) struct Axis {
    /// The ends and the distance between ticks: values, or on a logarithmic scale their exponents.
    start: f64,
    end: f64,
    unit: f64,
    pub logarithmic: bool,
}

impl Axis {
    /// From step 0 to `last`.
    pub fn steps(last: u64) -> Self {
        let end = last.max(1) as f64;
        Self { start: 0.0, end, unit: round_up(end / PARTS).max(1.0), logarithmic: false }
    }

    /// Between round numbers, around zero and both values.
    pub fn linear(low: f64, high: f64) -> Self {
        let (low, high) = (low.min(0.0), high.max(0.0));
        let high = if high - low < f64::from(f32::MIN_POSITIVE) { 1.0 } else { high };
        Self::around(low, high, round_up((high - low) / PARTS), false)
    }

    /// Between powers of ten, around two positive values that differ.
    pub fn logarithmic(low: f64, high: f64) -> Self {
        let (low, high) = (low.log10(), high.log10());
        Self::around(low, high, ((high - low) / PARTS).ceil(), true)
    }

    fn around(low: f64, high: f64, unit: f64, logarithmic: bool) -> Self {
        // A value that is a round number but for its last bits gets no further tick.
        const ROUNDING: f64 = 1e-6;
        let (start, end) = ((low / unit + ROUNDING).floor(), (high / unit - ROUNDING).ceil());
        Self { start: start * unit, end: end * unit, unit, logarithmic }
    }

    /// From 0 to 100. A value past an end stays at that end.
    pub fn percent(&self, value: f64) -> f64 {
        self.along(if self.logarithmic { value.max(0.0).log10() } else { value })
    }

    fn along(&self, position: f64) -> f64 {
        place((100.0 * (position - self.start) / (self.end - self.start)).clamp(0.0, 100.0))
    }

    pub fn ticks(&self) -> Vec<Tick> {
        let [first, last] = [self.start, self.end].map(|end| (end / self.unit + 1e-6).floor() as i32);
        let tick = |index| {
            let position = f64::from(index) * self.unit;
            let value = if self.logarithmic { 10f64.powf(position) } else { position };
            Tick { at: self.along(position), label: label(value) }
        };
        (first..=last).map(tick).collect()
    }
}

/// The least of 1, 2 or 5 times a power of ten that reaches `value`.
fn round_up(value: f64) -> f64 {
    let power = 10f64.powf(value.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|&unit| unit >= value).unwrap_or(10.0 * power)
}

/// A round number in few characters. As an `f32` it prints without the noise in its last digits.
fn label(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        0.000_999..1e3 => format!("{}", value as f32),
        1e3..1e6 => format!("{}k", (value / 1e3) as f32),
        1e6..1e9 => format!("{}M", (value / 1e6) as f32),
        _ => format!("{value:.1e}").replace(".0e", "e"),
    }
}
