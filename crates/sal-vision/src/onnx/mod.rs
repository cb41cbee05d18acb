//! Runs the small ONNX graphs of PP-OCR on the CPU.
//!
//! A file is decoded (`proto`), its nodes become steps (`lower`), each convolution takes in the batch norm
//! and activation that follow it (`fuse`), and the steps run in order (`op`).
//!
//! Tensors keep ONNX's `[batch, channels, height, width]` shape, but an image is a view of channels-last
//! memory, which is what the kernels read and write. So no step converts between the two.

/// Returns an error with this message.
macro_rules! refuse {
    ($($message:tt)*) => { return Err(format!($($message)*).into()) };
}

mod fuse;
mod images;
mod lower;
mod op;
mod proto;
mod shapes;
#[cfg(test)]
mod tests;

use candle_core::Tensor;
use op::Op;

use crate::error::Cause;

type Result<T> = std::result::Result<T, Cause>;

/// The largest ONNX file.
pub(crate) const MAX_BYTES: u64 = 64 << 20;
/// The most axes of a tensor, and the most integers in a list.
const MAX_RANK: usize = 8;
/// The values that the weights may take up. A run may hold as many, and [`GROWTH`] for each input value.
const ROOM: usize = 1 << 26;
const GROWTH: usize = 24;

/// Integers occur only as shapes and indices, so they are a plain list.
#[derive(Clone, Debug)]
enum Value {
    Floats(Tensor),
    Integers(Vec<i64>),
}

impl Value {
    fn floats(&self) -> Result<&Tensor> {
        match self {
            Self::Floats(tensor) => Ok(tensor),
            Self::Integers(_) => refuse!("it was given integers where it needs floats"),
        }
    }

    fn integers(&self) -> Result<&[i64]> {
        match self {
            Self::Integers(list) => Ok(list),
            Self::Floats(_) => refuse!("it was given floats where it needs integers"),
        }
    }

    /// The float, if that is all there is.
    fn scalar(&self) -> Option<f32> {
        let tensor = self.floats().ok().filter(|tensor| tensor.rank() <= 1 && tensor.elem_count() == 1)?;
        tensor.flatten_all().ok()?.to_vec1().ok()?.pop()
    }

    fn size(&self) -> usize {
        if let Self::Floats(tensor) = self { tensor.elem_count() } else { 0 }
    }
}

/// How many more values may be held.
#[derive(Clone, Copy)]
struct Room(usize);

impl Room {
    /// What is left after a tensor of this shape.
    fn after(self, shape: &[usize]) -> Result<Self> {
        match shapes::count(shape).and_then(|count| self.0.checked_sub(count)) {
            Some(left) => Ok(Self(left)),
            None => refuse!("a tensor of shape {shape:?} passes the limit on a network's memory"),
        }
    }
}

/// One op, with the slots that it reads and the one that it fills.
#[derive(Debug)]
struct Step<T> {
    /// The node's type and name, for errors.
    label: String,
    op: T,
    inputs: Vec<usize>,
    output: usize,
}

/// A graph with one input, which is slot 0, and one output.
#[derive(Debug)]
struct Graph<T> {
    steps: Vec<Step<T>>,
    /// For each slot, its value if that is a constant.
    constants: Vec<Option<Value>>,
    output: usize,
}

impl<T> Graph<T> {
    /// For each slot, the steps that read it. The graph's output counts as a step past the last.
    fn readers(&self) -> Vec<Vec<usize>> {
        let mut readers = vec![Vec::new(); self.constants.len()];
        for (index, step) in self.steps.iter().enumerate() {
            step.inputs.iter().for_each(|&slot| readers[slot].push(index));
        }
        readers[self.output].push(self.steps.len());
        readers
    }
}

/// A network from an image to one tensor.
#[derive(Debug)]
pub(crate) struct Network {
    graph: Graph<Op>,
    /// For each slot, the step after which it is freed.
    last_reader: Vec<Option<usize>>,
    metadata: Vec<(String, String)>,
}

impl Network {
    /// From the bytes of an ONNX file.
    pub fn parse(bytes: Vec<u8>) -> Result<Self> {
        let (model, mut room) = (proto::Model::parse(bytes)?, Room(ROOM));
        let graph = fuse::fuse(lower::lower(&model, &mut room)?, room)?;
        Ok(Self::new(graph, model.metadata))
    }

    fn new(graph: Graph<Op>, metadata: Vec<(String, String)>) -> Self {
        let last_reader = graph.readers().iter().map(|steps| steps.last().copied()).collect();
        Self { graph, last_reader, metadata }
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|entry| entry.0 == key).map(|entry| entry.1.as_str())
    }

    /// Drops the softmax over the last of `rank` axes that the network must end in.
    pub fn into_logits(self, rank: i64) -> Result<Self> {
        let mut graph = self.graph;
        match graph.steps.pop() {
            Some(Step { op: Op::Softmax(axis), inputs, output, .. })
                if output == graph.output && (axis == -1 || axis == rank - 1) =>
            {
                graph.output = inputs[0];
                Ok(Self::new(graph, self.metadata))
            }
            _ => refuse!("it does not end in a softmax over the last of {rank} axes"),
        }
    }

    /// # Shapes
    /// - image: `[batch, height, width, channels]`
    /// - returns: as the graph says
    pub fn run(&self, image: Tensor) -> Result<Tensor> {
        let mut room = Room(ROOM + GROWTH * image.elem_count());
        let mut slots = vec![None; self.graph.constants.len()];
        slots[0] = Some(Value::Floats(images::channels_first(image)?));
        for (index, step) in self.graph.steps.iter().enumerate() {
            let inputs = step.inputs.iter().map(|&slot| self.value(&slots, slot));
            let output = step.op.run(&inputs.collect::<Result<Vec<_>>>()?, room).and_then(|output| {
                room = room.after(&[output.size()])?;
                Ok(output)
            });
            slots[step.output] = Some(output.map_err(|cause| format!("{}: {cause}", step.label))?);
            for &slot in step.inputs.iter().filter(|&&slot| self.last_reader[slot] == Some(index)) {
                room.0 += slots[slot].take().map_or(0, |value| value.size());
            }
        }
        Ok(self.value(&slots, self.graph.output)?.floats()?.clone())
    }

    fn value<'a>(&'a self, slots: &'a [Option<Value>], slot: usize) -> Result<&'a Value> {
        Ok(slots[slot].as_ref().or(self.graph.constants[slot].as_ref()).ok_or("a value is never computed")?)
    }
}
