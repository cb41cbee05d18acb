//! Joining a hand-written backward pass to candle's autograd.

use candle_core::{
    CpuStorage, CudaStorage, CustomOp3, Layout, MetalStorage, Result, Shape, Storage, Tensor, bail,
};

/// Makes `output`, which is already computed from `inputs`, a node of candle's graph. `backward`
/// turns the output's gradient into the inputs'. With fewer than three inputs, repeat one and give
/// `None` for its repeats.
pub fn track(
    inputs: [&Tensor; 3],
    output: &Tensor,
    backward: impl Fn(&Tensor) -> Result<[Option<Tensor>; 3]> + Send + Sync + 'static,
) -> Result<Tensor> {
    // A fresh tensor, so that its storage holds the output and nothing else.
    inputs[0].apply_op3(inputs[1], inputs[2], Node { output: output.detach().force_contiguous()?, backward })
}

struct Node<F> {
    output: Tensor,
    backward: F,
}

/// The forward pass has already run, so on each device the node only hands over its output.
macro_rules! hand_over {
    ($method:ident, $storage:ty, $variant:ident) => {
        fn $method(
            &self,
            _: &$storage,
            _: &Layout,
            _: &$storage,
            _: &Layout,
            _: &$storage,
            _: &Layout,
        ) -> Result<($storage, Shape)> {
            let (storage, layout) = self.output.storage_and_layout();
            match storage.try_clone(layout)? {
                Storage::$variant(storage) => Ok((storage, self.output.shape().clone())),
                _ => bail!("an op's inputs and output are on different devices"),
            }
        }
    };
}

impl<F: Fn(&Tensor) -> Result<[Option<Tensor>; 3]>> CustomOp3 for Node<F> {
    fn name(&self) -> &'static str {
        "sal"
    }

    hand_over!(cpu_fwd, CpuStorage, Cpu);
    hand_over!(cuda_fwd, CudaStorage, Cuda);
    hand_over!(metal_fwd, MetalStorage, Metal);

    fn bwd(
        &self,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        d_output: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        Ok((self.backward)(&d_output.detach().contiguous()?)?.into())
    }
}
