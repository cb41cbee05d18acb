//! The connected parts of a map of text probabilities.

use super::geometry::{Pixel, Quad};

/// The detector's output: for each pixel, in rows, how likely it is to lie in the middle of a line.
pub(super) struct Map {
    pub width: usize,
    pub height: usize,
    pub values: Vec<f32>,
}

/// Adjacent pixels of one row.
struct Run {
    y: usize,
    first: usize,
    last: usize,
    /// An earlier run of the same blob, or this one if it is the earliest.
    parent: usize,
}

fn root(runs: &mut [Run], mut index: usize) -> usize {
    while runs[index].parent != index {
        runs[index].parent = runs[runs[index].parent].parent;
        index = runs[index].parent;
    }
    index
}

impl Map {
    fn row(&self, y: usize) -> &[f32] {
        &self.values[y * self.width..][..self.width]
    }

    /// For each blob, the pixels at both ends of its runs. Blobs are made of the pixels above `threshold`,
    /// grown by one to the right and below, and hold together across corners.
    pub fn blobs(&self, threshold: f32) -> Vec<Vec<Pixel>> {
        let (mut runs, mut above): (Vec<Run>, _) = (Vec::new(), 0..0);
        for y in 0..self.height {
            let start = runs.len();
            let pairs = self.row(y).iter().zip(self.row(y.saturating_sub(1)));
            for (x, _) in pairs.enumerate().filter(|(_, (here, up))| **here > threshold || **up > threshold) {
                let (last, parent) = ((x + 1).min(self.width - 1), runs.len());
                match runs[start..].last_mut() {
                    Some(run) if x <= run.last + 1 => run.last = last,
                    _ => runs.push(Run { y, first: x, last, parent }),
                }
            }
            for index in start..runs.len() {
                while !above.is_empty() && runs[above.start].last + 1 < runs[index].first {
                    above.start += 1;
                }
                for other in above.clone() {
                    if runs[other].first > runs[index].last + 1 {
                        break;
                    }
                    let (a, b) = (root(&mut runs, index), root(&mut runs, other));
                    runs[a.max(b)].parent = a.min(b);
                }
            }
            above = start..runs.len();
        }
        let mut blobs = vec![Vec::new(); runs.len()];
        for index in 0..runs.len() {
            let Run { y, first, last, .. } = runs[index];
            blobs[root(&mut runs, index)].extend([first, last].map(|x| [x as i64, y as i64]));
        }
        blobs.retain(|blob| !blob.is_empty());
        blobs
    }

    /// The mean probability inside a convex quad and on its outline, with its corners cut to whole pixels.
    pub fn mean(&self, quad: Quad) -> f64 {
        let quad = quad.map(|point| point.map(f32::trunc));
        let rows = quad.map(|[_, y]| (y as usize).min(self.height - 1));
        let (top, bottom) =
            rows.iter().fold((usize::MAX, 0), |(top, bottom), &y| (top.min(y), bottom.max(y)));
        let mut spans = vec![(f32::MAX, f32::MIN); bottom - top + 1];
        for index in 0..4 {
            let (from, to) = (quad[index], quad[(index + 1) % 4]);
            let steps = (to[0] - from[0]).abs().max((to[1] - from[1]).abs()).max(1.0);
            for step in 0..=steps as usize {
                let [x, y] = [0, 1].map(|at| (from[at] + (to[at] - from[at]) * step as f32 / steps).round());
                if let Some(span) = spans.get_mut((y as usize).wrapping_sub(top)).filter(|_| y >= 0.0) {
                    *span = (span.0.min(x), span.1.max(x));
                }
            }
        }
        let (mut sum, mut count) = (0.0, 0);
        for (y, (left, right)) in (top..).zip(spans) {
            let inside =
                self.row(y).get(left as usize..((right + 1.0) as usize).min(self.width)).unwrap_or(&[]);
            sum += inside.iter().copied().map(f64::from).sum::<f64>();
            count += inside.len();
        }
        sum / count.max(1) as f64
    }
}
