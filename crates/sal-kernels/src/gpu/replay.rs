//! Running the same launches again, as one CUDA graph.

use std::cell::RefCell;

use candle_core::{Result, Tensor};

use super::{Command, Gpu, Graph, Words};
use crate::attention::{Codes, Layout};
use crate::backend::{Backend, Kind};
use crate::rows::Indices;

/// Commands, and the tensors at their addresses.
type Recording = (Vec<Command>, Vec<Tensor>);

thread_local!(static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) });

pub(super) fn note(command: Command, tensors: Vec<Tensor>) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some(recording) = recording {
            recording.0.push(command);
            recording.1.extend(tensors);
        }
    });
}

/// An input whose values differ from one run of a [`Replay`] to the next.
#[derive(Clone, Copy, Debug)]
pub enum Varying<'a> {
    /// For gathering or setting rows.
    Indices(&'a Indices),
    /// For an attention whose spans each have one query.
    Codes(&'a Codes),
    /// For attention's forward pass.
    Layout(&'a Layout),
}

impl Varying<'_> {
    /// What kernels read, and the sizes that launches depend on.
    fn parts(&self) -> (&Words, [usize; 4]) {
        match self {
            Self::Indices(indices) => (indices.words(), [indices.words().len(), 0, 0, 0]),
            Self::Codes(codes) => (
                codes.words(),
                [codes.words().len(), codes.values().iter().all(|&code| code >= 0).into(), 0, 0],
            ),
            Self::Layout(layout) => {
                let tiles = layout.query_tiles();
                (&tiles.words, [tiles.words.len(), tiles.count, layout.queries(), layout.keys()])
            }
        }
    }
}

/// Recorded ops that can run again with one launch, where launching them costs more than they do.
///
/// A run overwrites the tensors that the recorded ops returned.
pub struct Replay {
    gpu: Gpu,
    /// Dropped before the tensors that it uses.
    graph: Option<Graph>,
    recording: Recording,
    inputs: Vec<(Tensor, [usize; 4])>,
}

impl Backend {
    /// Runs `ops` and, on CUDA, records them. They must be this crate's ops alone, and the `inputs`
    /// must be used for nothing else afterwards.
    pub fn record<T>(
        &self,
        inputs: &[Varying],
        ops: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Option<Replay>)> {
        let Kind::Cuda(gpu) = &self.kind else { return Ok((ops()?, None)) };
        let inputs =
            inputs.iter().map(Varying::parts).map(|(words, sizes)| Ok((words.on(self.device())?, sizes)));
        let inputs = inputs.collect::<Result<_>>()?;
        RECORDING.set(Some(Recording::default()));
        let (result, recording) = (ops(), RECORDING.take());
        Ok((result?, recording.map(|recording| Replay { gpu: gpu.clone(), graph: None, recording, inputs })))
    }
}

impl Replay {
    /// Runs the ops again with these in place of the recorded inputs. If their sizes differ, it does
    /// nothing and returns false.
    pub fn run(&mut self, inputs: &[Varying]) -> Result<bool> {
        if !inputs.iter().map(|input| input.parts().1).eq(self.inputs.iter().map(|(_, sizes)| *sizes)) {
            return Ok(false);
        }
        for (input, (recorded, _)) in inputs.iter().zip(&self.inputs) {
            recorded.slice_set(&Tensor::new(&**input.parts().0, recorded.device())?, 0, 0)?;
        }
        let graph = match &mut self.graph {
            Some(graph) => graph,
            // SAFETY: the recording keeps every tensor alive, and the inputs keep their sizes.
            none => none.insert(unsafe { self.gpu.driver.capture(&self.recording.0)? }),
        };
        graph().map(|()| true)
    }
}
