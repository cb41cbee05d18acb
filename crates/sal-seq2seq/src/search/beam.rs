//! Beam search. With several groups it is diverse beam search (Vijayakumar et al. 2016).

use candle_core::Result;
use sal_kernels::top_k::Choice;

use super::{EarlyStopping, Output, Search};
use crate::{Decoding, Model, Source};

#[derive(Clone)]
struct Beam {
    /// From the start token.
    history: Vec<u32>,
    score: f32,
    /// The decoder's row: its parent's until the next step, and then its own.
    row: usize,
}

/// One group of one input. It is done when it has no running beams.
#[derive(Clone)]
struct Group {
    running: Vec<Beam>,
    /// Best first, with scores divided by the length penalty.
    finished: Vec<(f32, Output)>,
}

pub(super) fn run(search: &Search, model: &Model, source: &Source) -> Result<Vec<Vec<Output>>> {
    let special = model.architecture().tokens;
    let size = search.num_beams / search.num_beam_groups;
    let mut decoding = Decoding::new(model, source, search.max_new_tokens, search.num_beams)?;
    let first = |row| Group {
        running: vec![Beam { history: vec![special.start], score: 0.0, row }],
        finished: Vec::new(),
    };
    let mut inputs: Vec<Vec<Group>> =
        (0..source.lengths.len()).map(|row| vec![first(row); search.num_beam_groups]).collect();

    for step in 0..search.max_new_tokens {
        let mut beams: Vec<&mut Beam> =
            inputs.iter_mut().flatten().flat_map(|group| &mut group.running).collect();
        if beams.is_empty() {
            break;
        }
        let parents: Vec<usize> =
            beams.iter_mut().enumerate().map(|(row, beam)| std::mem::replace(&mut beam.row, row)).collect();
        decoding.select(&parents)?;
        let histories: Vec<&[u32]> = beams.iter().map(|beam| &beam.history[..]).collect();
        let logits = decoding.step(&histories.iter().map(|history| history[step]).collect::<Vec<_>>())?;
        // One choice of a row may be the end token, and earlier groups may have penalised some.
        let choices = search.choices(model, &logits, &histories, search.num_beams + 1)?;

        for groups in &mut inputs {
            let mut taken = Vec::new();
            for group in groups.iter_mut().filter(|group| !group.running.is_empty()) {
                group.advance(search, size, special.end, &choices, &mut taken);
            }
        }
    }

    let best = |groups: Vec<Group>| {
        let mut finished: Vec<(f32, Output)> = groups.into_iter().flat_map(|group| group.finished).collect();
        finished.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut outputs: Vec<Output> = finished.into_iter().map(|(_, output)| output).collect();
        // Only bans that leave no token at all can make too few.
        outputs.resize(search.num_return_sequences, Vec::new());
        outputs
    };
    Ok(inputs.into_iter().map(best).collect())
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
