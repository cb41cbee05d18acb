//! The driver that runs the CUDA sources on the CPU, through emulator.cpp.

use std::ffi::{CStr, c_char};
use std::sync::{Mutex, PoisonError};

use candle_core::{CpuStorage, DType, Device, Result, Shape, Storage, Tensor, bail};

use super::{Command, Driver, Gemm, Graph, MAX_SHARED_BYTES};

// Both return null, or what went wrong.
unsafe extern "C" {
    fn sal_emulate_kernel(
        name: *const u8,
        name_length: usize,
        grid: *const u32,
        threads: u32,
        shared_bytes: u32,
        argument: *const u8,
        argument_length: usize,
    ) -> *const c_char;
    fn sal_emulate_gemm(gemm: *const Gemm) -> *const c_char;
}

/// The emulator's state is global.
static RUNNING: Mutex<()> = Mutex::new(());

#[derive(Debug)]
pub(crate) struct Emulator;

impl Driver for Emulator {
    fn name(&self) -> String {
        "emulated on the CPU".into()
    }

    fn device(&self) -> &Device {
        &Device::Cpu
    }

    fn storage_address(&self, tensor: &Tensor) -> Result<u64> {
        Ok(match &*tensor.storage_and_layout().0 {
            Storage::Cpu(CpuStorage::F32(values)) => values.as_ptr() as u64,
            Storage::Cpu(CpuStorage::BF16(values)) => values.as_ptr() as u64,
            Storage::Cpu(CpuStorage::U32(values)) => values.as_ptr() as u64,
            _ => bail!("the CUDA kernels do not take {:?}", tensor.dtype()),
        })
    }

    /// Full of NaN, so that a value that a kernel fails to write shows.
    fn empty(&self, shape: &Shape, dtype: DType) -> Result<Tensor> {
        Tensor::from_vec(vec![f32::NAN; shape.elem_count()], shape, &Device::Cpu)?.to_dtype(dtype)
    }

    unsafe fn run(&self, command: &Command) -> Result<()> {
        let _running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller vouches for the addresses, and the lock for the emulator's state.
        unsafe {
            let problem = match command {
                &Command::Kernel { shared_bytes, grid: [x, y], .. }
                    if shared_bytes as usize > MAX_SHARED_BYTES || x == 0 || !(1..=65_535).contains(&y) =>
                {
                    c"a GPU would refuse this grid or this much shared memory".as_ptr()
                }
                Command::Kernel { name, grid, threads, shared_bytes, argument } => sal_emulate_kernel(
                    name.as_ptr(),
                    name.len(),
                    grid.as_ptr(),
                    *threads,
                    *shared_bytes,
                    argument.as_ptr(),
                    argument.len(),
                ),
                Command::Gemm(gemm) => sal_emulate_gemm(gemm),
            };
            if !problem.is_null() {
                bail!("{}: {command:?}", CStr::from_ptr(problem).to_string_lossy());
            }
        }
        Ok(())
    }

    unsafe fn capture(&self, commands: &[Command]) -> Result<Graph> {
        let commands = commands.to_vec();
        // SAFETY: the caller's promise covers each call.
        Ok(Box::new(move || commands.iter().try_for_each(|command| unsafe { Self.run(command) })))
    }

    fn peak_memory(&self) -> Option<u64> {
        None
    }
}
