//! Batching by tokens.

/// Cuts `indices`, in their order, into batches of at most `most_tokens` tokens and `most_items` items.
/// `tokens` has each index's length. An item longer than `most_tokens` is a batch of its own.
///
/// ```
/// let tokens = [1, 9, 2, 30, 1, 8, 1];
/// let batches = sal_data::fill_batches(&[3, 1, 5, 2, 0, 4, 6], &tokens, 18, 3);
/// assert_eq!(batches, [vec![3], vec![1, 5], vec![2, 0, 4], vec![6]]);
/// ```
pub fn fill_batches(
    indices: &[usize],
    tokens: &[usize],
    most_tokens: usize,
    most_items: usize,
) -> Vec<Vec<usize>> {
    let (mut batches, mut used) = (Vec::<Vec<usize>>::new(), 0);
    for &index in indices {
        used = tokens[index].saturating_add(used);
        match batches.last_mut() {
            Some(batch) if used <= most_tokens && batch.len() < most_items => batch.push(index),
            _ => {
                batches.push(vec![index]);
                used = tokens[index];
            }
        }
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_keep_to_the_budget() {
        let batches = fill_batches(&[0, 1, 2, 3, 4], &[4, 6, 30, 5, 6], 10, usize::MAX);
        assert_eq!(batches, [vec![0, 1], vec![2], vec![3], vec![4]]);
    }
}
