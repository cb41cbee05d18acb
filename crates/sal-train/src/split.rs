//! A step's examples, shared among ranks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The indices of `tokens` that fall to `rank`, in order. The longest example left always goes to
/// the rank with the fewest tokens so far.
pub(crate) fn share(tokens: &[usize], rank: usize, ranks: usize) -> Vec<usize> {
    let mut longest_first: Vec<usize> = (0..tokens.len()).collect();
    longest_first.sort_by_key(|&index| Reverse(tokens[index]));
    let mut loads: BinaryHeap<_> = (0..ranks).map(|rank| Reverse((0, rank))).collect();
    longest_first.retain(|&index| {
        loads.peek_mut().is_some_and(|mut lightest| {
            let Reverse((load, owner)) = &mut *lightest;
            *load += tokens[index].max(1);
            *owner == rank
        })
    });
    longest_first.sort_unstable();
    longest_first
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_like_numbers_of_tokens_not_of_examples() {
        let tokens = [10, 60, 20, 10, 30, 50];
        let shares: Vec<_> = (0..3).map(|rank| share(&tokens, rank, 3)).collect();
        assert_eq!(shares, [vec![1], vec![0, 5], vec![2, 3, 4]]);
    }
}
