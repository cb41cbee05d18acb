//! The order of the examples.

use rand::seq::SliceRandom;
use sal_kernels::Key;

use crate::Visit;

/// A new shuffle for each epoch, with batches running on from one into the next. A batch depends only
/// on the seed and its step.
pub(crate) struct Sampler {
    key: Key,
    batch_size: u64,
    order: Vec<usize>,
    /// The epoch that `order` is shuffled for.
    epoch: Option<u64>,
}

impl Sampler {
    pub fn new(seed: u64, examples: usize, batch_size: usize) -> Self {
        Self { key: Key::new(seed), batch_size: batch_size as u64, order: vec![0; examples], epoch: None }
    }

    /// The key and the visits of the step that follows `done` steps.
    pub fn batch(&mut self, done: u64) -> (Key, Vec<Visit>) {
        let numbers = done * self.batch_size..(done + 1) * self.batch_size;
        (self.key.named("step").fold(done), numbers.map(|number| self.visit(number)).collect())
    }

    fn visit(&mut self, number: u64) -> Visit {
        let count = self.order.len() as u64;
        if self.epoch != Some(number / count) {
            self.epoch = Some(number / count);
            self.order = (0..self.order.len()).collect();
            self.order.shuffle(&mut self.key.named("order").fold(number / count).rng());
        }
        Visit { example: self.order[(number % count) as usize], number }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_epoch_visits_every_example_once_in_a_new_order() {
        let mut sampler = Sampler::new(3, 10, 4);
        let seen: Vec<usize> =
            (0..5).flat_map(|done| sampler.batch(done).1).map(|visit| visit.example).collect();
        assert_ne!(seen[..10], seen[10..]);
        for epoch in seen.chunks(10) {
            assert!((0..10).all(|example| epoch.contains(&example)), "{epoch:?}");
        }
        assert_eq!(Sampler::new(3, 10, 4).batch(2), sampler.batch(2));
    }
}
