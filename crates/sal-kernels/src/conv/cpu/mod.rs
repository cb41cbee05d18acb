//! What the CPU convolutions share: packed weights, and the last step of every output vector.
//!
//! Channel counts such as 8 and 24 fill no whole number of vectors. So a pixel's last vector runs on into
//! the next pixel, which is written later, and only the end of a task's output is stored in part.

mod dense;
mod depthwise;
mod winograd;

use std::cell::RefCell;
use std::ops::Range;

use candle_core::{Result, Tensor};
use pulp::Simd;
use rayon::prelude::*;

pub(super) use dense::dense;
pub(super) use depthwise::depthwise;
pub(super) use winograd::{transform, winograd};

use super::{Activation, Windows};
use crate::host::{self, Aligned, Floats, Isa, Read, Right, each, rows_per_task, vectorized};

/// Fills the output of a job.
pub(super) type Kernel = fn(&Job, &mut [f32]);

/// The pixels that are finished together. Their sums also hide the latency of a multiply-add.
const RUN: usize = 8;

#[derive(Default)]
struct Scratch {
    strip: Aligned,
    sums: Aligned,
}

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

/// Weights as a `[taps * inputs, outputs]` matrix, in panels one tile wide and padded with zeros.
#[derive(Clone, Debug)]
pub(super) struct Packed {
    isa: Isa,
    outputs: usize,
    /// The columns of a panel.
    width: usize,
    panel_stride: usize,
    panels: Tensor,
    /// Padded to whole vectors.
    bias: Vec<f32>,
}

impl Packed {
    pub fn new(isa: Isa, weight: &Tensor, bias: &Tensor) -> Result<Self> {
        let (outputs, inputs, down, across) = weight.dims4()?;
        let (taps, columns) = (down * across, outputs.next_multiple_of(isa.lanes()));
        let width = isa.panel().min(columns);
        // One spare row staggers the panels, which would otherwise fall on the same cache sets.
        let panel_stride = taps * inputs * width + isa.panel();
        let weight = Read::new(weight);
        let weight = weight.slice()?;
        let (panels, ()) = host::create(columns.div_ceil(width) * panel_stride, |panels| {
            let filters = weight.par_chunks(width * inputs * taps);
            panels.par_chunks_mut(panel_stride).zip(filters).for_each(|(panel, filters)| {
                panel.fill(0.0);
                for (column, filter) in filters.chunks(inputs * taps).enumerate() {
                    for (input, values) in filter.chunks(taps).enumerate() {
                        for (tap, &value) in values.iter().enumerate() {
                            panel[(tap * inputs + input) * width + column] = value;
                        }
                    }
                }
            });
            Ok(())
        })?;
        let mut bias = bias.to_vec1()?;
        bias.resize(columns, 0.0);
        Ok(Self { isa, outputs, width, panel_stride, panels, bias })
    }

    pub fn run(
        &self,
        kernel: Kernel,
        windows: Windows,
        x: &Tensor,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        let (x, panels, residual) = (Read::new(x), Read::new(&self.panels), residual.map(Read::new));
        let residual = residual.as_ref().map(Read::slice).transpose()?;
        let job = Job { packed: self, panels: panels.slice()?, windows, x: x.slice()?, residual, activation };
        let (out, ()) = host::create(&windows.shape(self.outputs), |out| {
            kernel(&job, out);
            Ok(())
        })?;
        Ok(out)
    }
}

/// One call's operands.
pub(super) struct Job<'a> {
    packed: &'a Packed,
    panels: &'a [f32],
    windows: Windows,
    x: &'a [f32],
    residual: Option<&'a [f32]>,
    activation: Activation,
}

impl Job<'_> {
    /// A block of the weights, from this row and from the panel that starts at `column`.
    fn weights(&self, row: usize, column: usize, columns: usize) -> Right<'_> {
        let &Packed { width, panel_stride, .. } = self.packed;
        let data = &self.panels[column / width * panel_stride + row * width..];
        Right { data, columns, row_stride: width, panel_stride }
    }

    /// Applies the residual and the activation to one vector of each of `COUNT` adjacent pixels, bias
    /// included, and stores as much as fits from `place` on. `out` lies at `start` in the whole output.
    #[inline(always)]
    fn finish<S: Simd, const COUNT: usize>(
        &self,
        mut sums: [Floats<S>; COUNT],
        out: &mut [f32],
        start: usize,
        place: usize,
    ) {
        let (simd, step, zero, one) = (sums[0].0, self.packed.outputs, sums[0].all(0.0), sums[0].all(1.0));
        macro_rules! update {
            (|$pixel:pat, $x:ident| $value:expr) => {
                for ($pixel, sum) in sums.iter_mut().enumerate() {
                    let $x = *sum;
                    *sum = $value;
                }
            };
        }
        if let Some(residual) = self.residual {
            update!(|pixel, x| x + load(simd, residual, start + place + pixel * step));
        }
        match self.activation {
            Activation::None => {}
            Activation::Relu => update!(|_, x| x.below(0.0, zero, x)),
            Activation::HardSwish => update!(|_, x| {
                let gate = x.mul_add(x.all(1.0 / 6.0), x.all(0.5)).max(zero);
                x * gate.below(1.0, gate, one)
            }),
            Activation::Sigmoid => update!(|_, x| x.sigmoid()),
            Activation::Silu => update!(|_, x| x * x.sigmoid()),
        }
        for (pixel, sum) in sums.iter().enumerate() {
            let place = place + pixel * step;
            match out.get_mut(place..place + S::F32_LANES) {
                Some(to) => sum.store(to),
                None => store_rest(bytemuck::cast_slice(&[sum.1]), out, place),
            }
        }
    }
}

/// Where each vector of a pixel's channels starts. The last comes first, since it may run on into the next
/// pixel.
#[inline(always)]
fn vectors<S: Simd>(channels: usize) -> impl Iterator<Item = usize> {
    let count = channels.div_ceil(S::F32_LANES);
    (0..count).map(move |turn| if turn == 0 { count - 1 } else { turn - 1 } * S::F32_LANES)
}

/// The vector at `place`, with zeros for what lies past the end.
#[inline(always)]
fn load<S: Simd>(simd: S, from: &[f32], place: usize) -> Floats<S> {
    match from.get(place..place + S::F32_LANES) {
        Some(from) => Floats::load(simd, from),
        None => Floats::load(simd, &load_rest(from, place)),
    }
}

#[cold]
#[inline(never)]
fn load_rest(from: &[f32], place: usize) -> [f32; 16] {
    std::array::from_fn(|lane| from.get(place + lane).copied().unwrap_or(0.0))
}

#[cold]
#[inline(never)]
fn store_rest(lanes: &[f32], to: &mut [f32], place: usize) {
    to.iter_mut().skip(place).zip(lanes).for_each(|(to, lane)| *to = *lane);
}

/// The part of a window, along one axis, that lies inside the image.
struct Inside {
    taps: Range<usize>,
    /// Where the first of them falls.
    first: usize,
}

impl Inside {
    #[inline(always)]
    fn new(start: usize, size: usize, padding: usize, length: usize) -> Self {
        let taps = padding.saturating_sub(start)..size.min(length + padding - start);
        Self { taps, first: start.saturating_sub(padding) }
    }
}

impl Windows {
    /// For a row of the output. Rows of both input and output are counted through the whole batch.
    #[inline(always)]
    fn down(&self, row: usize) -> Inside {
        let (image, row) = (row / self.output.0, row % self.output.0);
        let inside = Inside::new(row * self.stride.0, self.size.0, self.padding.0, self.input.0);
        Inside { first: image * self.input.0 + inside.first, ..inside }
    }

    #[inline(always)]
    fn across(&self, column: usize) -> Inside {
        Inside::new(column * self.stride.1, self.size.1, self.padding.1, self.input.1)
    }

    /// The columns of output whose windows meet no padding at their sides.
    #[inline(always)]
    fn unpadded(&self) -> Range<usize> {
        let room = (self.input.1 + self.padding.1).checked_sub(self.size.1);
        self.padding.1.div_ceil(self.stride.1)..room.map_or(0, |room| room / self.stride.1 + 1)
    }

    /// Where a pixel of the input starts.
    #[inline(always)]
    fn place(&self, row: usize, column: usize) -> usize {
        (row * self.input.1 + column) * self.channels
    }
}

pub(super) fn max_pool(isa: Isa, windows: Windows, x: &Tensor) -> Result<Tensor> {
    let (x, channels) = (Read::new(x), windows.channels);
    let (x, length) = (x.slice()?, windows.output.1 * channels);
    let (out, ()) = host::create(&windows.shape(channels), |out| {
        out.par_chunks_mut(length).enumerate().with_min_len(rows_per_task(length)).for_each(|(row, out)| {
            let down = windows.down(row);
            vectorized!(isa, |simd| for (column, out) in out.chunks_mut(channels).enumerate() {
                let across = windows.across(column);
                out.fill(f32::NEG_INFINITY);
                for row in down.first..down.first + down.taps.len() {
                    for column in across.first..across.first + across.taps.len() {
                        let x = &x[windows.place(row, column)..];
                        each(
                            simd,
                            channels,
                            #[inline(always)]
                            |at| at.set(out, at.get(out).max(at.get(x))),
                        );
                    }
                }
            })
        });
        Ok(())
    })?;
    Ok(out)
}
