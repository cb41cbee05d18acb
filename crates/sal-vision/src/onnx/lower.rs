//! ONNX's nodes to steps. Whatever an op needs to know beforehand is read and checked here.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use sal_kernels::conv::{Activation, Geometry};

use super::fuse::{Draft, Filter};
use super::op::{Binary, Form, Op};
use super::proto::{FLOAT, INT32, INT64, Model, Node};
use super::{Graph, Result, Room, Step, Value, shapes};

struct Lowering<'a> {
    version: i64,
    /// `None` for an empty constant.
    slots: HashMap<&'a str, Option<usize>>,
    graph: Graph<Draft>,
}

pub(super) fn lower(model: &Model, room: &mut Room) -> Result<Graph<Draft>> {
    let graph = Graph { steps: Vec::new(), constants: vec![None], output: 0 };
    let mut lowering = Lowering { version: model.version, slots: HashMap::new(), graph };
    for tensor in &model.initializers {
        lowering.define(&tensor.name, tensor.value()?);
    }
    let inputs: Vec<_> = model.inputs.iter().filter(|name| !lowering.slots.contains_key(&name[..])).collect();
    let ([input], [output]) = (&inputs[..], &model.outputs[..]) else {
        refuse!("it has {} inputs and {} outputs, not one of each", inputs.len(), model.outputs.len());
    };
    lowering.slots.insert(input, Some(0));
    for node in &model.nodes {
        let label = format!("{} {:?}", node.op.escape_debug(), node.output);
        lowering.add(node, &label, room).map_err(|cause| format!("{label}: {cause}"))?;
    }
    lowering.graph.output = lowering.slot(output)?.ok_or("its output is empty")?;
    Ok(lowering.graph)
}

impl<'a> Lowering<'a> {
    fn define(&mut self, name: &'a str, constant: Option<Value>) {
        self.slots.insert(name, constant.as_ref().map(|_| self.graph.constants.len()));
        self.graph.constants.push(constant);
    }

    fn slot(&self, name: &str) -> Result<Option<usize>> {
        match self.slots.get(name) {
            _ if name.is_empty() => Ok(None),
            Some(slot) => Ok(*slot),
            None => refuse!("no earlier node gives {name:?}"),
        }
    }

    fn add(&mut self, node: &'a Node, label: &str, room: &mut Room) -> Result<()> {
        if node.op == "Constant" {
            self.define(&node.output, node.tensor("value").ok_or("only a tensor is supported")?.value()?);
            return Ok(());
        }
        let slots = node.inputs.iter().map(|name| self.slot(name)).collect::<Result<Vec<_>>>()?;
        let constants = &self.graph.constants;
        // Each use of a constant may become a copy of it.
        for constant in slots.iter().flatten().flat_map(|&slot| &constants[slot]) {
            *room = room.after(&[constant.size()])?;
        }
        let (op, count) = Operands { node, slots: &slots, constants, version: self.version }.op()?;
        let inputs: Option<Vec<usize>> = (0..count).map(|index| *slots.get(index)?).collect();
        let inputs = inputs.ok_or("an input is missing or empty")?;
        let known: Option<Vec<&Value>> = inputs.iter().map(|&slot| constants[slot].as_ref()).collect();
        match (op, known) {
            (None, _) => drop(self.slots.insert(&node.output, Some(inputs[0]))),
            (Some(Draft::Ready(op)), Some(known)) => {
                let value = op.run(&known, *room)?;
                *room = room.after(&[value.size()])?;
                self.define(&node.output, Some(value));
            }
            (Some(op), _) => {
                let output = self.graph.constants.len();
                self.slots.insert(&node.output, Some(output));
                self.graph.constants.push(None);
                self.graph.steps.push(Step { label: label.to_owned(), op, inputs, output });
            }
        }
        Ok(())
    }
}

struct Operands<'a> {
    node: &'a Node,
    slots: &'a [Option<usize>],
    constants: &'a [Option<Value>],
    version: i64,
}

impl Operands<'_> {
    /// The op, unless it only hands on its first input; and how many leading inputs it reads as it runs.
    fn op(&self) -> Result<(Option<Draft>, usize)> {
        let node = self.node;
        let filter = |filter| Ok((Some(Draft::Filter(filter)), 1));
        let (op, count) = match &node.op[..] {
            "Identity" => return Ok((None, 1)),
            "Mul" if self.is_scalar(1, 1.0) => return Ok((None, 1)),
            "Add" if self.is_scalar(1, 0.0) => return Ok((None, 1)),
            "Conv" => return filter(self.convolution()?),
            "ConvTranspose" => return filter(self.transposed_convolution()?),
            "MatMul" => match self.required(1) {
                Ok(weight) if weight.rank() == 2 => {
                    let weight = weight.t()?.unsqueeze(2)?.unsqueeze(3)?;
                    return filter(self.filter(weight, Geometry::default(), Form::Linear)?);
                }
                _ => (Op::MatMul, 2),
            },
            "BatchNormalization" => (self.batch_norm()?, 1),
            "Add" => (Op::Binary(Binary::Add), 2),
            "Sub" => (Op::Binary(Binary::Sub), 2),
            "Mul" => (Op::Binary(Binary::Mul), 2),
            "Div" => (Op::Binary(Binary::Div), 2),
            "Relu" => (Op::Activate(Activation::Relu), 1),
            "Sigmoid" => (Op::Activate(Activation::Sigmoid), 1),
            "HardSwish" => (Op::Activate(Activation::HardSwish), 1),
            "HardSigmoid" => (Op::HardSigmoid(node.float("alpha", 0.2), node.float("beta", 0.5)), 1),
            "Clip" => (Op::Clip(self.scalar(1)?.unwrap_or(f32::MIN), self.scalar(2)?.unwrap_or(f32::MAX)), 1),
            "Pow" => (Op::Power(self.scalar(1)?.ok_or("it has no exponent")?), 1),
            "Sqrt" => (Op::Power(0.5), 1),
            "Softmax" => (Op::Softmax(node.integer("axis", if self.version < 13 { 1 } else { -1 })), 1),
            "ReduceMean" => (Op::Mean { axes: self.axes()?, keep: node.integer("keepdims", 1) != 0 }, 1),
            "GlobalAveragePool" => (Op::GlobalAverage, 1),
            "MaxPool" | "AveragePool" => (self.pool()?, 1),
            "Resize" => (self.resize()?, 1),
            "Concat" => (Op::Concat(node.integer("axis", 0)), self.slots.len().max(1)),
            "Shape" => (Op::Shape(node.integer("start", 0), node.integer("end", i64::MAX)), 1),
            "Reshape" => {
                self.require("allowzero", 0)?;
                (Op::Reshape, 2)
            }
            "Slice" => (Op::Slice, self.slots.iter().rposition(Option::is_some).unwrap_or(0).max(2) + 1),
            "Squeeze" => (Op::Squeeze(self.axes()?), 1),
            "Unsqueeze" => (Op::Unsqueeze(self.axes()?), 1),
            "Transpose" => {
                (Op::Transpose(shapes::sizes(node.integers("perm")?.ok_or("it has no perm")?)?), 1)
            }
            "Cast" => match node.integer("to", 0) {
                FLOAT => (Op::ToFloats, 1),
                INT32 | INT64 => (Op::ToIntegers, 1),
                other => refuse!("data type {other} is not supported"),
            },
            _ => refuse!("this op is not supported"),
        };
        Ok((Some(Draft::Ready(op)), count))
    }

    /// An input that may be left out, but must otherwise be known when the model loads.
    fn constant(&self, index: usize) -> Result<Option<&Value>> {
        let Some(&Some(slot)) = self.slots.get(index) else { return Ok(None) };
        match &self.constants[slot] {
            None => refuse!("input {index} must be a constant"),
            constant => Ok(constant.as_ref()),
        }
    }

    fn required(&self, index: usize) -> Result<&Tensor> {
        self.constant(index)?.ok_or_else(|| format!("input {index} is missing"))?.floats()
    }

    fn scalar(&self, index: usize) -> Result<Option<f32>> {
        let number = |value: &Value| value.scalar().ok_or_else(|| format!("input {index} must be one float"));
        Ok(self.constant(index)?.map(number).transpose()?)
    }

    fn is_scalar(&self, index: usize, number: f32) -> bool {
        self.scalar(index).is_ok_and(|found| found == Some(number))
    }

    /// An attribute in older operator sets, and the second input in newer ones.
    fn axes(&self) -> Result<Vec<i64>> {
        match self.node.integers("axes")?.or(self.constant(1)?.map(Value::integers).transpose()?) {
            Some(axes) if !axes.is_empty() => Ok(axes.to_vec()),
            _ => refuse!("it must name its axes"),
        }
    }

    fn require(&self, name: &str, supported: i64) -> Result<()> {
        match self.node.integer(name, supported) {
            found if found == supported => Ok(()),
            found => refuse!("{name} {found} is not supported"),
        }
    }

    fn pair(&self, name: &str, default: usize) -> Result<(usize, usize)> {
        match self.node.integers(name)?.map(shapes::sizes).transpose()?.as_deref() {
            None => Ok((default, default)),
            Some(&[down, across]) => Ok((down, across)),
            Some(other) => refuse!("{name} {other:?} is not for two axes"),
        }
    }

    fn geometry(&self) -> Result<Geometry> {
        let padding = match shapes::sizes(self.node.integers("pads")?.unwrap_or(&[0; 4]))?[..] {
            [top, left, bottom, right] if (top, left) == (bottom, right) => (top, left),
            ref other => refuse!("pads {other:?} differ between opposite sides, which is not supported"),
        };
        if self.pair("dilations", 1)? != (1, 1)
            || !matches!(self.node.text("auto_pad", "VALID"), "NOTSET" | "VALID")
        {
            refuse!("dilations and auto_pad are not supported");
        }
        let groups = shapes::sizes(&[self.node.integer("group", 1)])?[0];
        Ok(Geometry { stride: self.pair("strides", 1)?, padding, groups })
    }

    fn filter(&self, weight: Tensor, geometry: Geometry, form: Form) -> Result<Filter> {
        let outputs = weight.dims4()?.0;
        let bias = match self.constant(2)? {
            Some(bias) => bias.floats()?.reshape(outputs)?,
            None => Tensor::zeros(outputs, DType::F32, &Device::Cpu)?,
        };
        Ok(Filter { weight, bias, geometry, form })
    }

    fn convolution(&self) -> Result<Filter> {
        let (weight, geometry) = (self.required(1)?, self.geometry()?);
        let (outputs, each, ..) = weight.dims4()?;
        if geometry.groups != 1 && (geometry.groups, each) != (outputs, 1) {
            refuse!("group {} is not supported: only one group, or one for each channel", geometry.groups);
        }
        self.filter(weight.clone(), geometry, Form::Image)
    }

    fn transposed_convolution(&self) -> Result<Filter> {
        let weight = self.required(1)?;
        let (.., down, across) = weight.dims4()?;
        let plain =
            self.pair("output_padding", 0)? == (0, 0) && self.node.integers("output_shape")?.is_none();
        if !plain || self.geometry()? != (Geometry { stride: (down, across), ..Geometry::default() }) {
            refuse!("only strides equal to the kernel's size are supported, with no padding or groups");
        }
        self.filter(weight.transpose(0, 1)?, Geometry::default(), Form::Blocks(down, across))
    }

    fn batch_norm(&self) -> Result<Op> {
        self.require("training_mode", 0)?;
        let list = |index| Ok::<_, crate::error::Cause>(self.required(index)?.flatten_all()?);
        let scale = (list(1)? / (list(4)? + self.node.float("epsilon", 1e-5))?.sqrt()?)?;
        Ok(Op::Normalize { shift: (list(2)? - (list(3)? * &scale)?)?, scale })
    }

    fn pool(&self) -> Result<Op> {
        self.require("ceil_mode", 0)?;
        let (size, geometry) = (self.pair("kernel_shape", 0)?, self.geometry()?);
        match &self.node.op[..] {
            "MaxPool" => Ok(Op::MaxPool(size, geometry)),
            _ if geometry.padding == (0, 0) => Ok(Op::AveragePool(size, geometry)),
            _ => refuse!("pads are not supported"),
        }
    }

    fn resize(&self) -> Result<Op> {
        let node = self.node;
        // With whole factors, each of these repeats every pixel equally often.
        let rounding = node.text("nearest_mode", "round_prefer_floor");
        let repeats = matches!(
            (node.text("coordinate_transformation_mode", "half_pixel"), rounding),
            ("asymmetric", "floor") | ("half_pixel", "round_prefer_floor" | "round_prefer_ceil")
        );
        let whole = |factor: f32| (1.0..=64.0).contains(&factor) && factor.fract() == 0.0;
        match self.required(2)?.to_vec1::<f32>()?[..] {
            [1.0, 1.0, down, across]
                if repeats && node.text("mode", "nearest") == "nearest" && whole(down) && whole(across) =>
            {
                Ok(Op::Enlarge(down as usize, across as usize))
            }
            _ => refuse!("only repeating each pixel a whole number of times is supported"),
        }
    }
}
