//! CPU tensors as slices.

use std::cell::RefCell;
use std::marker::PhantomData;

use candle_core::{CpuStorage, DType, Device, InplaceOp1, Layout, Result, Shape, Storage, Tensor, bail};
use rayon::prelude::*;

use super::Element;

/// The f32 values in a cache line. A vector load that crosses a line costs two.
pub(super) const LINE: usize = 16;

/// How many rows of this width are worth a task of their own.
pub(crate) fn rows_per_task(width: usize) -> usize {
    (1usize << 15).div_ceil(width)
}

/// Asks for `count` values from `start`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_run<T>(start: *const T, count: usize) {
    let lines = (0..count).step_by(LINE * size_of::<f32>() / size_of::<T>());
    lines.for_each(|place| super::prefetch(start.wrapping_add(place).cast()));
}

/// A borrowed matrix with any strides.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a, T = f32> {
    pub data: &'a [T],
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl<'a, T> Matrix<'a, T> {
    pub fn transposed(self) -> Self {
        let Self { data, rows, columns, row_stride, column_stride } = self;
        Self { data, rows: columns, columns: rows, row_stride: column_stride, column_stride: row_stride }
    }

    /// `rows` by `columns` values, from the one at `row` and `column`.
    pub fn part(self, row: usize, rows: usize, column: usize, columns: usize) -> Self {
        Self {
            data: &self.data[row * self.row_stride + column * self.column_stride..],
            rows,
            columns,
            ..self
        }
    }

    /// Asks for a row that will be read soon. The processor does not follow a long stride by itself.
    /// The row need not exist.
    #[inline(always)]
    pub fn prefetch(self, row: usize) {
        prefetch_run(self.data.as_ptr().wrapping_add(row * self.row_stride), self.columns);
    }

    /// One row of a matrix whose columns are adjacent.
    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [T] {
        &self.data[row * self.row_stride..][..self.columns]
    }
}

/// A read lock on a CPU tensor.
pub(crate) struct Read<'a> {
    storage: Box<dyn std::ops::Deref<Target = Storage> + 'a>,
    layout: &'a Layout,
}

impl<'a> Read<'a> {
    pub fn new(tensor: &'a Tensor) -> Self {
        let (storage, layout) = tensor.storage_and_layout();
        Self { storage: Box::new(storage), layout }
    }

    fn data<T: Element>(&self) -> Result<&[T]> {
        match &**self.storage {
            Storage::Cpu(storage) => Ok(&storage.as_slice()?[self.layout.start_offset()..]),
            _ => bail!("the CPU kernels were given a tensor on another device"),
        }
    }

    pub fn slice(&self) -> Result<&[f32]> {
        if !self.layout.is_contiguous() {
            bail!("the CPU kernels need a contiguous tensor, not strides {:?}", self.layout.stride());
        }
        Ok(&self.data()?[..self.layout.shape().elem_count()])
    }

    pub fn matrix(&self) -> Result<Matrix<'_>> {
        self.matrix_of()
    }

    pub fn matrix_of<T: Element>(&self) -> Result<Matrix<'_, T>> {
        let (rows, columns) = self.layout.shape().dims2()?;
        let stride = self.layout.stride();
        Ok(Matrix { data: self.data()?, rows, columns, row_stride: stride[0], column_stride: stride[1] })
    }
}

/// Lends a contiguous f32 CPU tensor's values for writing.
pub(crate) fn write<T>(tensor: &Tensor, body: impl FnOnce(&mut [f32]) -> Result<T>) -> Result<T> {
    write_as(tensor, body)
}

/// [`write`] for a tensor of either dtype.
pub(crate) fn write_as<E: Element, T>(
    tensor: &Tensor,
    body: impl FnOnce(&mut [E]) -> Result<T>,
) -> Result<T> {
    struct Lend<F>(RefCell<F>);
    impl<F: FnMut(&mut CpuStorage, &Layout) -> Result<()>> InplaceOp1 for Lend<F> {
        fn name(&self) -> &'static str {
            "sal-write"
        }
        fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
            self.0.borrow_mut()(storage, layout)
        }
    }
    let (mut body, mut result) = (Some(body), None);
    tensor.inplace_op1(&Lend(RefCell::new(|storage: &mut CpuStorage, layout: &Layout| {
        let Some((data, (start, end))) = E::values(storage).zip(layout.contiguous_offsets()) else {
            bail!("this CPU kernel writes only to contiguous {} tensors", E::DTYPE.as_str())
        };
        result = body.take().map(|body| body(&mut data[start..end])).transpose()?;
        Ok(())
    })))?;
    result.ok_or_else(|| candle_core::Error::msg("candle did not run an in-place op"))
}

/// A new tensor that starts on a cache line. `fill` must write every value before reading it.
pub(crate) fn create<T>(
    shape: impl Into<Shape>,
    fill: impl FnOnce(&mut [f32]) -> Result<T>,
) -> Result<(Tensor, T)> {
    let shape = shape.into();
    let count = shape.elem_count();
    // SAFETY: only the values that `fill` writes are reachable through the tensor returned.
    let whole = unsafe { Tensor::empty(count + LINE, DType::F32, &Device::Cpu)? };
    let (skip, result) = write(&whole, |data| {
        let skip = to_line(data);
        Ok((skip, fill(&mut data[skip..skip + count])?))
    })?;
    Ok((whole.narrow(0, skip, count)?.reshape(shape)?, result))
}

/// A matrix of zeros. All threads fill it, since most of the work is the system's, in finding pages.
pub(crate) fn zeros<E: Element>(rows: usize, columns: usize) -> Result<Tensor> {
    // SAFETY: every value is written before the tensor is returned.
    let zeros = unsafe { Tensor::empty((rows, columns), E::DTYPE, &Device::Cpu)? };
    write_as(&zeros, |values| {
        values.par_chunks_mut(1 << 20).for_each(|part| part.fill(E::rounded(0.0)));
        Ok(zeros.clone())
    })
}

fn to_line(data: &[f32]) -> usize {
    data.as_ptr().align_offset(LINE * size_of::<f32>()) % LINE
}

/// Scratch space that starts on a cache line and is reused between tasks.
#[derive(Default)]
pub(crate) struct Aligned(Vec<f32>);

impl Aligned {
    /// `count` values, holding whatever the last use left.
    pub fn take(&mut self, count: usize) -> &mut [f32] {
        if self.0.len() < count + LINE {
            self.0 = vec![0.0; count + LINE];
        }
        let skip = to_line(&self.0);
        &mut self.0[skip..skip + count]
    }

    /// What [`take`](Self::take) last gave, and perhaps more.
    pub fn values(&self) -> &[f32] {
        &self.0[to_line(&self.0)..]
    }

    pub fn zeros(&mut self, count: usize) -> &mut [f32] {
        let values = self.take(count);
        values.fill(0.0);
        values
    }
}

/// An output whose parts interleave, written by several tasks at once.
#[derive(Clone, Copy)]
pub(crate) struct Disjoint<'a, T = f32> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the pointer stands for a `&mut [T]`, and users of `part` keep to separate parts.
unsafe impl<T: Send> Send for Disjoint<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(data: &'a mut [T]) -> Self {
        Self { start: data.as_mut_ptr(), length: data.len(), borrow: PhantomData }
    }

    /// A pointer to `length` values from `start`, checked to lie inside.
    #[inline(always)]
    pub fn pointer(self, start: usize, length: usize) -> *mut T {
        assert!(start + length <= self.length);
        self.start.wrapping_add(start)
    }

    /// # Safety
    /// Nothing else may use these values while the slice lives.
    #[inline(always)]
    pub unsafe fn part(self, start: usize, length: usize) -> &'a mut [T] {
        // SAFETY: `pointer` checks the bounds, and the caller has the values to itself.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(start, length), length) }
    }
}
