//! T5's buckets of relative position: one for each small distance, then ever wider ones.

use candle_core::Result;
use sal_kernels::attention::Buckets;

/// The bucket for each key's position minus the query's, out to where the last bucket starts.
///
/// An encoder gives half its buckets to each direction. A decoder sees only the past.
pub(crate) fn relative(count: usize, max_distance: usize, encoder: bool) -> Result<Buckets> {
    let side = if encoder { count / 2 } else { count };
    let exact = side / 2;
    let by_distance = |distance: usize| {
        if distance < exact {
            return distance;
        }
        // In f32, as transformers has it: that decides the distances that fall on an edge.
        let share = (distance as f32 / exact as f32).ln() / (max_distance as f64 / exact as f64).ln() as f32;
        (exact + (share * (side - exact) as f32) as usize).min(side - 1)
    };
    let reach =
        (0..=max_distance).find(|&distance| by_distance(distance) == side - 1).unwrap_or(max_distance);
    let past = (0..=reach).rev().map(by_distance);
    let future = (1..=reach).map(|distance| if encoder { side + by_distance(distance) } else { 0 });
    Buckets::new(past.chain(future).map(|bucket| bucket as u32).collect::<Vec<_>>())
}
