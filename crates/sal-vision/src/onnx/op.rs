//! What each step computes. An op whose result may be larger than its inputs first asks for the room.

use candle_core::{DType, Device, Tensor};
use sal_kernels::Backend;
use sal_kernels::conv::{Activation, Conv, Geometry, max_pool};

use super::images::{self, Part, Source, channels_first, channels_last};
use super::{MAX_RANK, Result, Room, Value, shapes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
}

/// What a convolution stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Image,
    /// A transposed convolution whose windows do not overlap: each pixel gives a block of this size.
    Blocks(usize, usize),
    /// A product with a constant matrix, over the last axis.
    Linear,
}

#[derive(Clone, Debug)]
pub(super) enum Op {
    Conv(Conv, Form),
    MatMul,
    /// A batch norm: a factor and a term for each channel.
    Normalize {
        scale: Tensor,
        shift: Tensor,
    },
    Binary(Binary),
    /// `x + x * gate`.
    Excite,
    /// A sum of images, or else their channels joined. Each source is one input, and its gate the next.
    Mix {
        sources: Vec<Source>,
        add: bool,
    },
    Activate(Activation),
    /// The slope and the offset.
    HardSigmoid(f64, f64),
    Clip(f32, f32),
    Power(f32),
    Softmax(i64),
    Mean {
        axes: Vec<i64>,
        keep: bool,
    },
    GlobalAverage,
    MaxPool((usize, usize), Geometry),
    AveragePool((usize, usize), Geometry),
    /// Repeats each pixel this often down and across.
    Enlarge(usize, usize),
    Concat(i64),
    /// The sizes of this range of axes.
    Shape(i64, i64),
    Reshape,
    Slice,
    Squeeze(Vec<i64>),
    Unsqueeze(Vec<i64>),
    Transpose(Vec<usize>),
    ToFloats,
    ToIntegers,
}

impl Op {
    /// There are as many inputs as lowering chose for the op, and no tensor is empty.
    pub fn run(&self, inputs: &[&Value], room: Room) -> Result<Value> {
        let list = match (self, inputs[0]) {
            (&Self::Shape(start, end), x) => {
                let dims = x.floats()?.dims();
                dims[shapes::range(start, end, dims.len())].iter().map(|&size| size as i64).collect()
            }
            (Self::Squeeze(_) | Self::Unsqueeze(_) | Self::ToIntegers, Value::Integers(list)) => list.clone(),
            (Self::Concat(_), Value::Integers(_)) => {
                inputs.iter().map(|list| list.integers()).collect::<Result<Vec<_>>>()?.concat()
            }
            (Self::Slice, Value::Integers(list)) => {
                list[shapes::slices(&[list.len()], &inputs[1..])?[0].clone()].to_vec()
            }
            (Self::ToFloats, Value::Integers(list)) if !list.is_empty() => {
                return Ok(Value::Floats(Tensor::from_iter(list.iter().map(|&n| n as f32), &Device::Cpu)?));
            }
            (_, x) => {
                let y = self.on_floats(x.floats()?, inputs, room)?;
                if y.elem_count() == 0 || y.rank() > MAX_RANK {
                    refuse!("its result has shape {:?}, which is empty or has too many axes", y.dims());
                }
                return Ok(Value::Floats(y));
            }
        };
        if list.len() > MAX_RANK {
            refuse!("its result has over {MAX_RANK} integers");
        }
        Ok(Value::Integers(list))
    }

    fn on_floats(&self, x: &Tensor, inputs: &[&Value], room: Room) -> Result<Tensor> {
        Ok(match self {
            Self::Conv(conv, form) => convolve(conv, *form, x, room)?,
            Self::MatMul => multiply(x, inputs[1].floats()?, room)?,
            Self::Normalize { scale, shift } => {
                let mut shape = vec![1; x.rank().max(2)];
                shape[1] = x.dim(1)?;
                x.broadcast_mul(&scale.reshape(&shape[..])?)?.broadcast_add(&shift.reshape(shape)?)?
            }
            Self::Binary(kind) => kind.apply(x, inputs[1].floats()?, room)?,
            Self::Excite => Binary::Mul.apply(x, &(inputs[1].floats()? + 1.0)?, room)?,
            Self::Activate(activation) => activation.apply(x)?,
            Self::HardSigmoid(slope, offset) => x.affine(*slope, *offset)?.clamp(0f32, 1f32)?,
            Self::Clip(low, high) => x.clamp(*low, *high)?,
            Self::Power(2.0) => x.sqr()?,
            Self::Power(0.5) => x.sqrt()?,
            Self::Power(exponent) => x.powf((*exponent).into())?,
            Self::Softmax(axis) if shapes::axis(*axis, x.rank())? + 1 == x.rank() => {
                candle_nn::ops::softmax_last_dim(&x.contiguous()?)?
            }
            Self::Softmax(_) => refuse!("only the last axis is supported"),
            Self::Mean { axes, keep: true } => x.mean_keepdim(shapes::axes(axes, x.rank())?)?,
            Self::Mean { axes, keep: false } => x.mean(shapes::axes(axes, x.rank())?)?,
            Self::GlobalAverage => images::average(x)?,
            Self::MaxPool(size, geometry) | Self::AveragePool(size, geometry) => {
                let (batch, channels, height, width) = x.dims4()?;
                let (down, across) = geometry.output(*size, (height, width))?;
                room.after(&[batch, channels, down, across])?;
                if matches!(self, Self::AveragePool(..)) {
                    return Ok(x.avg_pool2d_with_stride(*size, geometry.stride)?);
                }
                channels_first(max_pool(&Backend::new(&Device::Cpu)?, &channels_last(x)?, *size, *geometry)?)?
            }
            &Self::Enlarge(down, across) => {
                mix(&[Part { image: x, repeats: (down, across), gate: None }], true, room)?
            }
            Self::Mix { sources, add } => {
                let (mut inputs, mut parts) = (inputs.iter(), Vec::new());
                let mut next = || inputs.next().ok_or("an input is missing")?.floats();
                for &Source { repeats, excited } in sources {
                    let image = next()?;
                    parts.push(Part {
                        image,
                        repeats,
                        gate: if excited { Some((next()? + 1.0)?) } else { None },
                    });
                }
                mix(&parts, *add, room)?
            }
            Self::Concat(axis) => {
                room.after(&[inputs.iter().map(|part| part.size()).sum()])?;
                let parts = inputs.iter().map(|part| part.floats()).collect::<Result<Vec<_>>>()?;
                match shapes::axis(*axis, x.rank())? {
                    1 if x.rank() == 4 => {
                        mix(&Vec::from_iter(parts.into_iter().map(Part::plain)), false, room)?
                    }
                    axis => Tensor::cat(&parts, axis)?,
                }
            }
            Self::Reshape => x.reshape(shapes::reshaped(x.dims(), inputs[1].integers()?)?)?,
            Self::Slice => {
                let mut ranges = shapes::slices(x.dims(), &inputs[1..])?.into_iter().enumerate();
                let part = ranges
                    .try_fold(x.clone(), |x, (axis, range)| x.narrow(axis, range.start, range.len()))?;
                if part.elem_count() == 0 {
                    refuse!("its result is empty");
                }
                // A view would keep the whole alive, while being counted as its part.
                part.force_contiguous()?
            }
            Self::Squeeze(axes) => {
                let axes = shapes::axes(axes, x.rank())?;
                if axes.iter().any(|&axis| x.dims()[axis] != 1) {
                    refuse!("axes {axes:?} of shape {:?} cannot be dropped", x.dims());
                }
                axes.into_iter().try_rfold(x.clone(), |x, axis| x.squeeze(axis))?
            }
            Self::Unsqueeze(axes) => {
                let axes = shapes::axes(axes, x.rank() + axes.len())?;
                axes.into_iter().try_fold(x.clone(), |x, axis| x.unsqueeze(axis))?
            }
            Self::Transpose(order) => x.permute(&order[..])?,
            Self::ToFloats => x.to_dtype(DType::F32)?,
            Self::Shape(..) | Self::ToIntegers => refuse!("floats cannot be cast to integers"),
        })
    }
}

fn convolve(conv: &Conv, form: Form, x: &Tensor, room: Room) -> Result<Tensor> {
    let input = match form {
        Form::Linear => x.reshape((1, 1, (), x.dim(candle_core::D::Minus1)?))?,
        _ => channels_last(x)?,
    };
    room.after(&conv.output_shape(&input)?)?;
    let y = conv.forward(&input, None)?;
    match form {
        Form::Image => channels_first(y),
        Form::Blocks(down, across) => images::spread(&y, down, across),
        Form::Linear => Ok(y.reshape([&x.dims()[..x.rank() - 1], &y.dims()[3..]].concat())?),
    }
}

fn mix(parts: &[Part], add: bool, room: Room) -> Result<Tensor> {
    let join = |[batch, channels, height, width]: [usize; 4], next: [usize; 4]| {
        let fits = next == [batch, if add { channels } else { next[1] }, height, width];
        fits.then_some([batch, if add { channels } else { channels + next[1] }, height, width])
    };
    let Some(shape) = parts.iter().map(Part::shape).reduce(|shape, next| join(shape?, next?)).flatten()
    else {
        let shapes = Vec::from_iter(parts.iter().map(|part| part.image.dims()));
        refuse!("images of shapes {shapes:?} do not fit each other, or their gates");
    };
    room.after(&shape)?;
    images::mix(parts, shape, add)
}

fn multiply(left: &Tensor, right: &Tensor, room: Room) -> Result<Tensor> {
    match (left.dims(), right.dims()) {
        ([batch @ .., rows, _], [same @ .., _, columns]) if batch == same => {
            room.after(&[batch, &[*rows, *columns]].concat())?;
            Ok(left.contiguous()?.matmul(&right.contiguous()?)?)
        }
        (left, right) => refuse!("shapes {left:?} and {right:?} are not supported"),
    }
}

impl Binary {
    fn apply(self, left: &Tensor, right: &Tensor, room: Room) -> Result<Tensor> {
        let shape = left.shape().broadcast_shape_binary_op(right.shape(), "broadcast")?;
        room.after(shape.dims())?;
        let is_image = images::is_channels_last(left) || images::is_channels_last(right);
        // candle's own ops on large tensors go through one pool, where images read side by side would queue.
        for (x, other) in [(left, right), (right, left)].into_iter().filter(|_| is_image) {
            let gated = Part { gate: Some(other.clone()), ..Part::plain(x) };
            match self {
                Self::Mul if gated.shape().is_some() => return mix(&[gated], true, room),
                Self::Add if x.shape() == other.shape() => {
                    return mix(&[x, other].map(Part::plain), true, room);
                }
                _ => {}
            }
        }
        let turned = is_image && shape.rank() == 4;
        let spread = |x: &Tensor| {
            let x = x.broadcast_as(&shape)?;
            if turned { x.permute((0, 2, 3, 1)) } else { Ok(x) }
        };
        let (left, right) = (spread(left)?, spread(right)?);
        let y = match self {
            Self::Add => left + right,
            Self::Sub => left - right,
            Self::Mul => left * right,
            Self::Div => left / right,
        }?;
        if turned { channels_first(y) } else { Ok(y) }
    }
}
