//! The inputs that a search is working on.

use candle_core::{Result, bail};

use super::{Output, Search, beam, single};
use crate::{Decoding, Model, Room, Source};

#[derive(Clone)]
pub(super) struct Beam {
    /// From the start token.
    pub history: Vec<u32>,
    pub score: f32,
    /// The decoder's row. A new beam has its parent's until the rows are selected.
    pub row: usize,
}

/// One group of an input's beams or, without beams, one of its outputs. It is done when none is running.
#[derive(Clone)]
pub(super) struct Group {
    pub running: Vec<Beam>,
    /// Best first, with scores divided by the length penalty.
    pub finished: Vec<(f32, Output)>,
}

pub(super) struct Running<'a> {
    search: &'a Search,
    model: &'a Model,
    examples: &'a [u64],
    lengths: &'a [usize],
    decoding: Decoding<'a>,
    /// Each input's index and groups, in the order of the decoder's rows.
    inputs: Vec<(usize, Vec<Group>)>,
    /// For every input; empty until it is done.
    pub outputs: Vec<Vec<Output>>,
}

impl<'a> Running<'a> {
    pub fn new(
        search: &'a Search,
        model: &'a Model,
        room: Room,
        examples: &'a [u64],
        lengths: &'a [usize],
    ) -> Result<Self> {
        search.check().map_err(candle_core::Error::wrap)?;
        if examples.len() != lengths.len() {
            bail!("a search has {} examples for {} sequences", examples.len(), lengths.len());
        }
        let (decoding, outputs) = (Decoding::new(model, room)?, vec![Vec::new(); lengths.len()]);
        Ok(Self { search, model, examples, lengths, decoding, inputs: Vec::new(), outputs })
    }

    pub fn is_idle(&self) -> bool {
        self.inputs.is_empty()
    }

    fn lengths_of(&self, batch: &[usize]) -> Vec<usize> {
        batch.iter().map(|&index| self.lengths[index]).collect()
    }

    pub fn fits(&self, batch: &[usize]) -> bool {
        self.decoding.fits(&self.lengths_of(batch))
    }

    fn beams(inputs: &mut [(usize, Vec<Group>)]) -> impl Iterator<Item = &mut Beam> {
        inputs.iter_mut().flat_map(|(_, groups)| groups).flat_map(|group| &mut group.running)
    }

    pub fn admit(&mut self, batch: &[usize], source: &Source) -> Result<()> {
        if source.lengths != self.lengths_of(batch) {
            bail!("a batch's sequences have other lengths than the search was given");
        }
        let (search, start) = (self.search, self.model.architecture().tokens.start);
        self.model.backend().run(|| self.decoding.admit(source))?;
        let groups = if search.num_beams == 1 { search.num_return_sequences } else { search.num_beam_groups };
        for (&index, row) in batch.iter().zip(Self::beams(&mut self.inputs).count()..) {
            let running = vec![Beam { history: vec![start], score: 0.0, row }];
            self.inputs.push((index, vec![Group { running, finished: Vec::new() }; groups]));
        }
        self.select()
    }

    /// Gives every beam a row of its own.
    fn select(&mut self) -> Result<()> {
        let beams = Self::beams(&mut self.inputs).enumerate();
        self.decoding
            .select(&beams.map(|(row, beam)| std::mem::replace(&mut beam.row, row)).collect::<Vec<_>>())
    }

    /// Extends every beam by a token. Returns how many inputs are done by that.
    pub fn step(&mut self) -> Result<usize> {
        let (search, model, before) = (self.search, self.model, self.inputs.len());
        let end = model.architecture().tokens.end;
        model.backend().run(|| {
            let histories: Vec<&[u32]> =
                Self::beams(&mut self.inputs).map(|beam| &beam.history[..]).collect();
            let latest: Vec<u32> = histories.iter().filter_map(|history| history.last().copied()).collect();
            let choices = search.choices(model, &self.decoding.step(&latest)?, &histories)?;
            self.inputs.retain_mut(|(index, groups)| {
                match search.num_beams {
                    1 => single::advance(search, groups, end, &choices, self.examples[*index]),
                    _ => beam::advance(search, groups, end, &choices),
                }
                let going = groups.iter().any(|group| !group.running.is_empty());
                if !going {
                    self.outputs[*index] = best(search, std::mem::take(groups));
                }
                going
            });
            self.select().map(|()| before - self.inputs.len())
        })
    }
}

/// Outputs with equal scores, as samples have, keep their order.
fn best(search: &Search, groups: Vec<Group>) -> Vec<Output> {
    let mut finished: Vec<(f32, Output)> = groups.into_iter().flat_map(|group| group.finished).collect();
    finished.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut outputs: Vec<Output> = finished.into_iter().map(|(_, output)| output).collect();
    // Only bans that leave no token at all can make too few.
    outputs.resize(search.num_return_sequences, Vec::new());
    outputs
}
