//! Beam search. With several groups it is diverse beam search (Vijayakumar et al. 2016).

use sal_kernels::top_k::Choice;

use super::running::{Beam, Group};
use super::{EarlyStopping, Search};

/// Extends one input's beams by a token. `choices` has every row's.
pub(super) fn advance(search: &Search, groups: &mut [Group], end: u32, choices: &[Vec<Choice>]) {
    let (size, mut taken) = (search.num_beams / search.num_beam_groups, Vec::new());
    for group in groups.iter_mut().filter(|group| !group.running.is_empty()) {
        group.advance(search, size, end, choices, &mut taken);
    }
}

impl Group {
    /// Extends the beams by one token. `taken` holds the tokens that earlier groups chose at this step.
    fn advance(
        &mut self,
        search: &Search,
        size: usize,
        end: u32,
        choices: &[Vec<Choice>],
        taken: &mut Vec<u32>,
    ) {
        let (parents, diverse) = (std::mem::take(&mut self.running), search.num_beam_groups > 1);
        // The number of tokens written, counting this step's.
        let length = parents[0].history.len();
        let penalty = if search.forced(length).is_some() { 0.0 } else { search.diversity_penalty };
        let mut candidates: Vec<(f32, &Beam, u32)> = Vec::new();
        for parent in &parents {
            candidates.extend(choices[parent.row].iter().map(|choice| {
                let repeats = taken.iter().filter(|&&token| token == choice.token).count();
                (parent.score + (choice.log_prob - penalty * repeats as f32), parent, choice.token)
            }));
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));

        for (rank, &(score, parent, token)) in candidates.iter().enumerate() {
            if token != end {
                self.running.push(Beam {
                    history: [&parent.history[..], &[token]].concat(),
                    score,
                    row: parent.row,
                });
            } else if rank < size {
                self.finish(search, size, score, length, &parent.history);
            }
            if self.running.len() == size {
                break;
            }
        }
        taken.extend(self.running.iter().map(|beam| beam.history[length]));

        // transformers' diverse search judges by the best candidate even if it has just ended, and
        // stops before the beams at the length limit count. Its plain search does neither.
        let best = if diverse {
            candidates.first().map(|candidate| candidate.0)
        } else {
            self.running.first().map(|beam| beam.score)
        };
        let (last, hopeless) = (
            length == search.max_new_tokens,
            best.is_none_or(|best| self.is_hopeless(search, size, best, length)),
        );
        if last && !(diverse && hopeless) {
            for beam in std::mem::take(&mut self.running) {
                self.finish(search, size, beam.score, length, &beam.history);
            }
        } else if hopeless {
            self.running.clear();
        }
    }

    fn finish(&mut self, search: &Search, size: usize, score: f32, length: usize, history: &[u32]) {
        let score = score / (length as f32).powf(search.length_penalty);
        self.finished
            .insert(self.finished.partition_point(|other| other.0 >= score), (score, history[1..].to_vec()));
        self.finished.truncate(size);
    }

    /// Whether the finished list is full, and a running score of `best` is not expected to enter it.
    fn is_hopeless(&self, search: &Search, size: usize, best: f32, length: usize) -> bool {
        let Some((worst, _)) = self.finished.get(size - 1) else { return false };
        let length = match search.early_stopping {
            EarlyStopping::AtOnce => return true,
            EarlyStopping::Never if search.length_penalty > 0.0 => search.max_new_tokens,
            _ => length,
        };
        *worst >= best / (length as f32).powf(search.length_penalty)
    }
}
