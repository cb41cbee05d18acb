//! The CPU's way from a bias between cells to a bias between tokens: one look-up for each pair of tokens.
//!
//! It is a custom op so that the large tensor is written once, and its gradient read once. In plain candle
//! operations, autograd would zero-fill and add it again at each node.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, Tensor, bail};

use crate::dense::Cells;

/// Below this many token pairs, starting threads costs more than it saves.
const PARALLEL_FROM: usize = 1 << 18;

/// `[heads, cells, cells]` -> `[batch, heads, tokens, tokens]`, in contiguous `f32`.
pub(crate) struct Spread(pub Arc<Cells>);

/// The gradient of [`Spread`]: `[batch, heads, tokens, tokens]` -> `[heads, cells, cells]`.
struct Collect(Arc<Cells>);

impl CustomOp1 for Spread {
    fn name(&self) -> &'static str {
        "scp-spread"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let between = values(storage, layout)?;
        let (heads, cells, _) = layout.shape().dims3()?;
        let (batch, tokens) = (self.0.batch, self.0.tokens);
        let mut bias = vec![0.0; batch * heads * tokens * tokens];
        let pairs = bias.len();
        for_each_plane(&mut bias, tokens * tokens, pairs, |index, plane| {
            let (span, of_token) = self.0.boxed_span(index / heads);
            let between = &between[index % heads * cells * cells..];
            for (query, &cell) in span.clone().zip(of_token) {
                let from = &between[cell as usize * cells..][..cells];
                for (bias, &key) in plane[row(query, &span, tokens)].iter_mut().zip(of_token) {
                    *bias = from[key as usize];
                }
            }
        });
        Ok((CpuStorage::F32(bias), (batch, heads, tokens, tokens).into()))
    }

    fn bwd(&self, _between: &Tensor, _bias: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        grad.contiguous()?.apply_op1_no_bwd(&Collect(Arc::clone(&self.0))).map(Some)
    }
}

impl CustomOp1 for Collect {
    fn name(&self) -> &'static str {
        "scp-collect"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let grad = values(storage, layout)?;
        let (batch, heads, tokens, _) = layout.shape().dims4()?;
        let cells = self.0.codes.len();
        let mut sums = vec![0.0; heads * cells * cells];
        // One thread sums a whole head, so the result does not depend on the number of threads.
        for_each_plane(&mut sums, cells * cells, grad.len(), |head, plane| {
            for example in 0..batch {
                let (span, of_token) = self.0.boxed_span(example);
                let grad = &grad[(example * heads + head) * tokens * tokens..];
                for (query, &cell) in span.clone().zip(of_token) {
                    let sums = &mut plane[cell as usize * cells..][..cells];
                    for (grad, &key) in grad[row(query, &span, tokens)].iter().zip(of_token) {
                        sums[key as usize] += grad;
                    }
                }
            }
        });
        Ok((CpuStorage::F32(sums), (heads, cells, cells).into()))
    }
}

/// Where the `keys` of one query lie in a `[tokens, tokens]` plane.
fn row(query: usize, keys: &Range<usize>, tokens: usize) -> Range<usize> {
    query * tokens + keys.start..query * tokens + keys.end
}

fn values<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    let Some((start, end)) = layout.contiguous_offsets() else { bail!("SCP needs a contiguous tensor") };
    Ok(&storage.as_slice()?[start..end])
}

/// Calls `fill` with the index and values of each plane of `output`, on as many threads as candle uses.
fn for_each_plane(output: &mut [f32], plane: usize, pairs: usize, fill: impl Fn(usize, &mut [f32]) + Sync) {
    let threads = if pairs < PARALLEL_FROM { 1 } else { candle_core::utils::get_num_threads().max(1) };
    let planes_each = (output.len() / plane).div_ceil(threads);
    let run = &|(thread, share): (usize, &mut [f32])| {
        for (index, values) in share.chunks_mut(plane).enumerate() {
            fill(thread * planes_each + index, values);
        }
    };
    std::thread::scope(|scope| {
        let mut shares = output.chunks_mut(planes_each * plane).enumerate();
        let own = shares.next();
        for share in shares {
            scope.spawn(move || run(share));
        }
        own.into_iter().for_each(run);
    });
}
