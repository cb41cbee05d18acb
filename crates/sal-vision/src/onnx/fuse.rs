//! Joins steps, so that an image passes through memory fewer times.
//!
//! A convolution and the five steps that exporters write for its batch norm and hard swish become one.

use candle_core::{Device, Tensor};
use sal_kernels::Backend;
use sal_kernels::conv::{Activation, Conv, Geometry};

use super::images::Source;
use super::op::{Binary, Form, Op};
use super::{Graph, Result, Room, Step, Value};

/// An op, or the weights of one that may yet take in others.
#[derive(Debug)]
pub(super) enum Draft {
    Ready(Op),
    Filter(Filter),
}

#[derive(Clone, Debug)]
pub(super) struct Filter {
    /// `[outputs, inputs / groups, height, width]`.
    pub weight: Tensor,
    pub bias: Tensor,
    pub geometry: Geometry,
    pub form: Form,
}

impl Filter {
    fn pack(self, activation: Activation, room: &mut Room) -> Result<Op> {
        let Self { mut weight, mut bias, geometry, form } = self;
        if let Form::Blocks(down, across) = form {
            let inputs = weight.dim(1)?;
            weight = weight.permute((2, 3, 0, 1))?.reshape(((), inputs, 1, 1))?;
            bias = bias.broadcast_left(down * across)?.flatten_all()?;
        }
        // Packing pads the outputs to whole vectors or panels.
        let outputs = weight.dim(0)?;
        *room = room.after(&[outputs.next_multiple_of(64), weight.elem_count() / outputs])?;
        let conv = Conv::new(&Backend::new(&Device::Cpu)?, &weight, Some(&bias), geometry, activation)?;
        Ok(Op::Conv(conv, form))
    }
}

struct Patterns<'a> {
    graph: &'a Graph<Draft>,
    readers: Vec<Vec<usize>>,
}

pub(super) fn fuse(graph: Graph<Draft>, mut room: Room) -> Result<Graph<Op>> {
    let patterns = Patterns { graph: &graph, readers: graph.readers() };
    let (mut steps, mut taken) = (Vec::new(), vec![false; graph.steps.len()]);
    for (index, step) in graph.steps.iter().enumerate() {
        if taken[index] {
            continue;
        }
        let (mut inputs, mut joined) = (step.inputs.clone(), vec![index]);
        let op = match &step.op {
            Draft::Filter(filter) => patterns
                .extend(filter.clone(), &mut joined)
                .and_then(|(filter, activation)| filter.pack(activation, &mut room))
                .map_err(|cause| format!("{}: {cause}", step.label))?,
            Draft::Ready(op) => match patterns.excitation(index) {
                Some((add, operands)) => {
                    joined.push(add);
                    inputs = operands.to_vec();
                    Op::Excite
                }
                None => op.clone(),
            },
        };
        joined.iter().for_each(|&index| taken[index] = true);
        steps.push(Step { label: step.label.clone(), op, inputs, output: patterns.output(&joined) });
    }
    let mut fused = Graph { steps, constants: graph.constants, output: graph.output };
    mix_levels(&mut fused);
    // Weights that have been packed are not kept twice.
    for (readers, constant) in fused.readers().iter().zip(&mut fused.constants) {
        constant.take_if(|_| readers.is_empty());
    }
    Ok(fused)
}

/// A feature pyramid adds or joins its levels, once excited and enlarged. Each such meeting becomes one step.
fn mix_levels(graph: &mut Graph<Op>) {
    let (readers, mut taken) = (graph.readers(), vec![false; graph.constants.len()]);
    let mut writers: Vec<Option<usize>> = vec![None; graph.constants.len()];
    for index in 0..graph.steps.len() {
        writers[graph.steps[index].output] = Some(index);
        let add = match graph.steps[index].op {
            Op::Binary(Binary::Add) => true,
            Op::Concat(1) => false,
            _ => continue,
        };
        let (mut sources, mut inputs, mut absorbed) = (Vec::new(), Vec::new(), Vec::new());
        let writer =
            |slot: usize| writers[slot].filter(|_| readers[slot].len() == 1).map(|at| &graph.steps[at]);
        for mut slot in graph.steps[index].inputs.iter().copied() {
            let mut source = Source::PLAIN;
            if let Some(Step { op: Op::Enlarge(down, across), inputs, .. }) = writer(slot) {
                absorbed.push(slot);
                (source.repeats, slot) = ((*down, *across), inputs[0]);
            }
            if let Some(Step { op: Op::Excite, inputs: operands, .. }) = writer(slot) {
                absorbed.push(slot);
                source.excited = true;
                inputs.extend(operands);
            } else {
                inputs.push(slot);
            }
            sources.push(source);
        }
        if sources.iter().any(|source| source.repeats != (1, 1)) {
            absorbed.into_iter().for_each(|slot| taken[slot] = true);
            (graph.steps[index].op, graph.steps[index].inputs) = (Op::Mix { sources, add }, inputs);
        }
    }
    graph.steps.retain(|step| !taken[step.output]);
}

impl Patterns<'_> {
    fn output(&self, joined: &[usize]) -> usize {
        self.graph.steps[joined[joined.len() - 1]].output
    }

    fn op(&self, step: usize) -> Option<&Op> {
        match &self.graph.steps.get(step)?.op {
            Draft::Ready(op) => Some(op),
            Draft::Filter(_) => None,
        }
    }

    /// The only step that reads what `step` gives, if it is an op.
    fn next(&self, step: usize) -> Option<(usize, &Op)> {
        let [reader] = self.readers[self.graph.steps[step].output][..] else { return None };
        Some((reader, self.op(reader)?))
    }

    /// The other operand, if `step` applies `kind` to `slot`.
    fn other(&self, step: usize, kind: Binary, slot: usize) -> Option<usize> {
        match (self.op(step)?, &self.graph.steps[step].inputs[..]) {
            (&Op::Binary(found), &[left, right]) if found == kind && left == slot => Some(right),
            (&Op::Binary(found), &[left, right]) if found == kind && right == slot => {
                matches!(kind, Binary::Add | Binary::Mul).then_some(left)
            }
            _ => None,
        }
    }

    fn constant(&self, step: usize, kind: Binary, slot: usize) -> Option<&Value> {
        self.graph.constants[self.other(step, kind, slot)?].as_ref()
    }

    /// Takes biases and batch norms into a filter, and then an activation. `joined` gains their steps.
    fn extend(&self, mut filter: Filter, joined: &mut Vec<usize>) -> Result<(Filter, Activation)> {
        let (outputs, linear) = (filter.bias.dim(0)?, filter.form == Form::Linear);
        let per_channel = |bias: &&Tensor| match *bias.dims() {
            [count] => linear && count == outputs,
            [1, count, 1, 1] | [count, 1, 1] => !linear && count == outputs,
            _ => false,
        };
        while let Some((step, op)) = self.next(joined[joined.len() - 1]) {
            let added = self.constant(step, Binary::Add, self.output(joined));
            match (op, added.and_then(|bias| bias.floats().ok()).filter(per_channel)) {
                (_, Some(bias)) => filter.bias = (filter.bias + bias.flatten_all()?)?,
                (Op::Normalize { scale, shift }, _) if !linear && scale.dims() == [outputs] => {
                    filter.weight = filter.weight.broadcast_mul(&scale.reshape((outputs, 1, 1, 1))?)?;
                    filter.bias = ((filter.bias * scale)? + shift)?;
                }
                _ => break,
            }
            joined.push(step);
        }
        let (activation, steps) = self.activation(self.output(joined)).unwrap_or((Activation::None, vec![]));
        joined.extend(steps);
        Ok((filter, activation))
    }

    /// The activation that is all that reads `x`, and its steps.
    fn activation(&self, x: usize) -> Option<(Activation, Vec<usize>)> {
        let (first, product) = match self.readers[x][..] {
            [only] => {
                let &Op::Activate(activation) = self.op(only)? else { return None };
                return Some((activation, vec![only]));
            }
            [first, product] => (first, product),
            _ => return None,
        };
        // Each of the others is x times a gate.
        let gate = self.other(product, Binary::Mul, x)?;
        let feeds_product = |step: usize| self.graph.steps[step].output == gate && self.next(step).is_some();
        match *self.op(first)? {
            Op::Activate(Activation::Sigmoid) if feeds_product(first) => {
                Some((Activation::Silu, vec![first, product]))
            }
            Op::HardSigmoid(slope, 0.5) if feeds_product(first) && (slope * 6.0 - 1.0).abs() < 1e-6 => {
                Some((Activation::HardSwish, vec![first, product]))
            }
            _ => {
                // x * clip(x + 3, 0, 6) / 6
                let ((clip, op), (divide, _)) = (self.next(first)?, self.next(product)?);
                let added = self.constant(first, Binary::Add, x)?.scalar()?;
                let divisor = self.constant(divide, Binary::Div, self.output(&[product]))?.scalar()?;
                (matches!(op, Op::Clip(0.0, 6.0)) && feeds_product(clip) && (added, divisor) == (3.0, 6.0))
                    .then(|| (Activation::HardSwish, vec![first, clip, product, divide]))
            }
        }
    }

    /// If `product` starts `x + x * gate`: the step that adds, and the slots of `x` and the gate.
    fn excitation(&self, product: usize) -> Option<(usize, [usize; 2])> {
        let (add, _) = self.next(product)?;
        let x = self.other(add, Binary::Add, self.output(&[product]))?;
        Some((add, [x, self.other(product, Binary::Mul, x)?]))
    }
}
