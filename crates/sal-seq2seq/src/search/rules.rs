//! Which tokens may come next.

use candle_core::{Result, Tensor};
use sal_kernels::top_k::{Choice, top_k};

use super::Search;
use crate::Model;

impl Search {
    /// For each row, at least its `count` likeliest tokens that are allowed, best first. A row's
    /// history is its tokens so far, from the start token, and all are equally long.
    pub(super) fn choices(
        &self,
        model: &Model,
        logits: &Tensor,
        histories: &[&[u32]],
        count: usize,
    ) -> Result<Vec<Vec<Choice>>> {
        let length = histories.first().map_or(0, |history| history.len());
        if let Some(token) = self.forced(length) {
            return Ok(vec![vec![Choice { token, log_prob: 0.0 }]; histories.len()]);
        }
        let early_end = (length < self.min_length).then_some(model.architecture().tokens.end);
        let banned: Vec<Vec<u32>> =
            histories.iter().map(|history| self.repeats(history).chain(early_end).collect()).collect();
        let mut rows = top_k(
            model.backend(),
            logits,
            count.saturating_add(banned.iter().map(Vec::len).max().unwrap_or(0)),
        )?;
        for (choices, banned) in rows.iter_mut().zip(banned) {
            choices.retain(|choice| !banned.contains(&choice.token));
        }
        Ok(rows)
    }

    /// The only token that may follow a history of this length, if there is one.
    pub(super) fn forced(&self, length: usize) -> Option<u32> {
        let last = self.forced_eos_token_id.filter(|_| length == self.max_new_tokens);
        last.or(self.forced_bos_token_id.filter(|_| length == 1))
    }

    /// The tokens that would complete an n-gram that `history` already has.
    fn repeats<'a>(&self, history: &'a [u32]) -> impl Iterator<Item = u32> + 'a {
        let size = if self.no_repeat_ngram_size == 0 { usize::MAX } else { self.no_repeat_ngram_size };
        history
            .windows(size)
            .filter_map(|gram| gram.split_last().filter(|(_, start)| history.ends_with(start)))
            .map(|(&last, _)| last)
    }
}
