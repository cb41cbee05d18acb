//! A whole model as one node of candle's autograd.

use std::sync::Mutex;

use candle_core::{
    CpuStorage, CudaStorage, CustomOp3, DType, Layout, MetalStorage, Result, Shape, Storage, Tensor, bail,
};
use sal_kernels::Grads;
use sal_kernels::rows::Indices;

use crate::{Model, Noise, Source, Tape, Target};

impl Model {
    /// [`embed`](Self::embed), with a gradient that `backward()` sends to the flat weights.
    pub fn embeddings(&self, ids: &Indices) -> Result<Tensor> {
        let table = self.architecture().embedding.view(self.params().flat())?;
        table.index_select(&Tensor::new(ids.values(), table.device())?, 0)
    }

    /// [`forward`](Self::forward)'s logits, as a tensor that candle can differentiate. `backward()`
    /// reaches the source's embeddings, its bias table and [`Params::flat`](sal_kernels::Params::flat),
    /// which any candle optimiser takes. It can be called once for each call of this.
    pub fn logits(&self, source: &Source, target: &Target, noise: Option<&Noise>) -> Result<Tensor> {
        let (logits, tape) = self.forward(source, target, noise)?;
        let table = match &source.bias {
            Some(bias) => bias.table.clone(),
            None => Tensor::zeros(1, DType::F32, logits.device())?,
        };
        // A fresh tensor, so that its storage holds the logits and nothing else.
        let logits = logits.force_contiguous()?;
        let node = Node { model: self.clone(), logits, tape: Mutex::new(Some(tape)) };
        source.embeddings.apply_op3(&table, self.params().flat(), node)
    }
}

struct Node {
    model: Model,
    logits: Tensor,
    tape: Mutex<Option<Tape>>,
}

/// The forward pass has already run, so on each device the node only hands over the logits.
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
            let (storage, layout) = self.logits.storage_and_layout();
            match storage.try_clone(layout)? {
                Storage::$variant(storage) => Ok((storage, self.logits.shape().clone())),
                _ => bail!("the source and the model are on different devices"),
            }
        }
    };
}

impl CustomOp3 for Node {
    fn name(&self) -> &'static str {
        "sal-seq2seq"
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
        d_logits: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let Some(tape) = self.tape.lock().ok().and_then(|mut tape| tape.take()) else {
            bail!("backward() already went through these logits, and freed what it needs")
        };
        let mut grads = Grads::zeros(self.model.params())?;
        let source = self.model.backward(tape, &d_logits.detach().contiguous()?, &mut grads)?;
        Ok((Some(source.embeddings), source.bias_table, Some(grads.flat().clone())))
    }
}
