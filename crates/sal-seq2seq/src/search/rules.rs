//! Which tokens may come next.

use candle_core::{Result, Tensor};
use sal_kernels::top_k::{Choice, top_k};

use super::Search;
use crate::Model;

impl Search {
    /// For each row, as many of its likeliest allowed tokens as the search needs, best first. A row's
    /// history is its tokens so far, from the start token.
    pub(super) fn choices(
        &self,
        model: &Model,
        logits: &Tensor,
        histories: &[&[u32]],
    ) -> Result<Vec<Vec<Choice>>> {
        let count = match (self.num_beams, self.do_sample, self.top_k) {
            (1, false, _) => 1,
            (1, true, 0) => model.vocabulary(),
            (1, true, top_k) => top_k,
            // One choice of a row may be the end token, and earlier groups may have penalised some.
            (beams, ..) => beams + 1,
        };
        let end = model.architecture().tokens.end;
        let ban = |history: &&[u32]| {
            self.repeats(history).chain((history.len() < self.min_length).then_some(end)).collect()
        };
        let banned: Vec<Vec<u32>> = histories.iter().map(ban).collect();
        let spare = banned.iter().map(Vec::len).max().unwrap_or(0);
        let mut rows = top_k(model.backend(), logits, count.saturating_add(spare))?;
        for ((choices, banned), history) in rows.iter_mut().zip(banned).zip(histories) {
            choices.retain(|choice| !banned.contains(&choice.token));
            choices.truncate(count);
            if let Some(token) = self.forced(history.len()) {
                *choices = vec![Choice { token, log_prob: 0.0 }];
            }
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
