//! Summing gradients over the ranks while the backward pass still runs.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::Tensor;

use super::Group;
use crate::{Parameter, Result};

/// Finished gradients are sent once this many lie side by side: 24 MiB.
const BUCKET: usize = 6 << 20;
/// A small model sends this share of its gradients at a time.
const BUCKETS_AT_LEAST: usize = 8;

/// The parts of a flat gradient that are finished, and those that are sent.
#[derive(Default)]
struct Buckets {
    waiting: Vec<Range<usize>>,
    sent: Vec<Range<usize>>,
}

impl Buckets {
    /// Notes finished places, and returns a run of them to send if one has reached `size`.
    fn finish(&mut self, mut places: Range<usize>, size: usize) -> Option<Range<usize>> {
        let touches = |a: &Range<usize>, b: &Range<usize>| a.start == b.end || a.end == b.start;
        while let Some(index) = self.waiting.iter().position(|other| touches(other, &places)) {
            let other = self.waiting.swap_remove(index);
            places = places.start.min(other.start)..places.end.max(other.end);
        }
        let full = places.len() >= size;
        if full { &mut self.sent } else { &mut self.waiting }.push(places.clone());
        full.then_some(places)
    }

    /// All of `0..length` that has not been sent.
    fn rest(&mut self, length: usize) -> Vec<Range<usize>> {
        self.sent.sort_by_key(|places| places.start);
        let starts = [0].into_iter().chain(self.sent.iter().map(|places| places.end));
        let ends = self.sent.iter().map(|places| places.start).chain([length]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|places| !places.is_empty()).collect()
    }
}

impl Group {
    /// Runs a step's last `pass`, and sums the parameters' gradients and the tensor that it returns
    /// over the ranks. The first flat parameter's gradients leave as the backward pass finishes them.
    pub(crate) fn sum_after(
        &self,
        parameters: &[Parameter],
        pass: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let Some(engine) = &self.engine else { return pass() };
        let flat =
            parameters.iter().enumerate().find_map(|(index, each)| Some((index, &each.flat.as_ref()?.1)));
        let buckets = Arc::new(Mutex::new(Buckets::default()));
        let figures = match flat {
            None => pass()?,
            Some((index, finished)) => {
                let (engine, buckets, gradient) =
                    (engine.clone(), buckets.clone(), parameters[index].gradient.clone());
                let size = BUCKET.min(gradient.elem_count() / BUCKETS_AT_LEAST);
                let send = move |places| match buckets
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .finish(places, size)
                {
                    Some(full) => engine
                        .start_sum(&gradient.narrow(0, full.start, full.len())?)
                        .map_err(candle_core::Error::wrap),
                    None => Ok(()),
                };
                finished.during(send, pass)?
            }
        };
        for (index, Parameter { gradient, .. }) in parameters.iter().enumerate() {
            if flat.is_some_and(|(flat, _)| flat == index) {
                let rest = buckets.lock().unwrap_or_else(PoisonError::into_inner).rest(gradient.elem_count());
                rest.into_iter()
                    .try_for_each(|part| engine.start_sum(&gradient.narrow(0, part.start, part.len())?))?;
            } else {
                engine.start_sum(gradient)?;
            }
        }
        engine.start_sum(&figures)?;
        engine.wait().map(|()| figures)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_place_is_sent_once() {
        let mut buckets = Buckets::default();
        let sent = [80..84, 88..95, 84..88, 70..78, 40..60, 36..40].map(|places| buckets.finish(places, 12));
        assert_eq!(sent, [None, None, Some(80..95), None, Some(40..60), None]);
        assert_eq!(buckets.rest(100), [0..40, 60..80, 95..100]);
    }
}
