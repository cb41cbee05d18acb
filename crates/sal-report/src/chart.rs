//! A value over a run's steps, as a curve of bounded size.

use serde::Serialize;

use crate::axis::{Axis, Tick};
use crate::view::place;

/// The steps are cut into this many equal intervals, and each gives a curve at most one point.
const INTERVALS: usize = 200;

/// A curve with no more points than this shows each as a dot.
const MAX_DOTS: usize = 40;

/// Positive values that span more than this factor get a logarithmic scale, where one is allowed.
const WIDE_RANGE: f64 = 100.0;

/// Coordinates are percentages of the plot, from its top left corner.
#[derive(Serialize)]
pub(crate) struct Chart {
    title: String,
    logarithmic: bool,
    across: Vec<Tick>,
    up: Vec<Tick>,
    /// Each interval's mean, as SVG's `points`.
    line: String,
    /// The outline of each interval's least and greatest value, so that a spike of one step shows.
    band: Option<String>,
    dots: Vec<[f64; 2]>,
    best: Option<[f64; 2]>,
    /// Steps to rule a line at.
    rules: Vec<f64>,
}

/// What a chart shows. Every value is finite.
#[derive(Default)]
pub(crate) struct Series<'a> {
    pub title: &'a str,
    /// Steps with their values, in any order.
    pub points: &'a [(u64, f64)],
    /// Where the scale of steps ends. No step is past it.
    pub last_step: u64,
    pub may_be_logarithmic: bool,
    pub best: Option<(u64, f64)>,
    pub rules: &'a [u64],
}

#[derive(Clone, Copy)]
struct Interval {
    count: f64,
    step: f64,
    mean: f64,
    low: f64,
    high: f64,
}

impl Series<'_> {
    pub fn chart(&self) -> Chart {
        let intervals = self.intervals();
        let (across, up) = (Axis::steps(self.last_step), self.scale(&intervals));
        let at = |step: f64, value: f64| [across.percent(step), place(100.0 - up.percent(value))];
        let curve = |value: fn(&Interval) -> f64| -> Vec<[f64; 2]> {
            intervals.iter().map(|interval| at(interval.step, value(interval))).collect()
        };
        let (means, highs, lows) = (curve(|at| at.mean), curve(|at| at.high), curve(|at| at.low));
        let mut rules = self.rules.to_vec();
        rules.sort_unstable();
        rules.dedup_by_key(|step| self.interval_of(*step));
        Chart {
            title: self.title.into(),
            logarithmic: up.logarithmic,
            across: across.ticks(),
            up: up.ticks(),
            line: points(means.iter()),
            band: (highs != lows).then(|| points(highs.iter().chain(lows.iter().rev()))),
            dots: if means.len() <= MAX_DOTS { means } else { Vec::new() },
            best: self.best.map(|(step, value)| at(step as f64, value)),
            rules: rules.into_iter().map(|step| across.percent(step as f64)).collect(),
        }
    }

    fn interval_of(&self, step: u64) -> usize {
        (u128::from(step.saturating_sub(1)) * INTERVALS as u128 / u128::from(self.last_step.max(1))) as usize
    }

    /// Those that hold a point, in order.
    fn intervals(&self) -> Vec<Interval> {
        let mut intervals = [None; INTERVALS];
        for &(step, value) in self.points {
            let first = Interval { count: 0.0, step: 0.0, mean: 0.0, low: value, high: value };
            let interval = intervals[self.interval_of(step)].get_or_insert(first);
            interval.count += 1.0;
            interval.step += (step as f64 - interval.step) / interval.count;
            interval.mean += (value - interval.mean) / interval.count;
            (interval.low, interval.high) = (interval.low.min(value), interval.high.max(value));
        }
        intervals.into_iter().flatten().collect()
    }

    fn scale(&self, intervals: &[Interval]) -> Axis {
        let least = |value: fn(&Interval) -> f64| intervals.iter().map(value).fold(f64::INFINITY, f64::min);
        let (low, least_mean, high) = (least(|at| at.low), least(|at| at.mean), -least(|at| -at.high));
        let positive = low >= 0.0 && least_mean >= f64::from(f32::MIN_POSITIVE);
        if self.may_be_logarithmic && positive && high > WIDE_RANGE * least_mean {
            // One batch with a loss near zero must not flatten the rest.
            Axis::logarithmic(low.max(least_mean / 10.0), high)
        } else {
            Axis::linear(low, high)
        }
    }
}

fn points<'a>(places: impl Iterator<Item = &'a [f64; 2]>) -> String {
    places.map(|[x, y]| format!("{x},{y}")).collect::<Vec<_>>().join(" ")
}
