//! Attention in plain candle ops: dense scores, a span at a time.

use candle_core::{D, Device, Result, Tensor};

use super::{Attention, Bias, Gradients, Inputs, Output, Span};

/// One span's forward pass. Tensors are `[heads, queries or keys, ..]`.
struct Dense {
    key_rows: Tensor,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    /// For each bias, each pair's table row, or one past the table for a pair with no bias.
    buckets: Vec<Tensor>,
    weights: Tensor,
    log_sums: Tensor,
    mask: Option<Tensor>,
}

/// `[tokens, heads * head_width]` to `[heads, tokens, head_width]`.
fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    x.reshape((x.dim(0)?, heads, ()))?.transpose(0, 1)?.contiguous()
}

fn join_heads(x: &Tensor) -> Result<Tensor> {
    x.transpose(0, 1)?.flatten_from(1)
}

fn pair_buckets(bias: &Bias, span: &Span, keys: &[usize], device: &Device) -> Result<Tensor> {
    let none = bias.table.dim(0)? as u32;
    let pairs = bias.query_codes.values()[span.queries.clone()].iter().flat_map(|&query| {
        keys.iter().map(move |&key| match bias.key_codes.values()[key] {
            key if key < 0 || query < 0 => none,
            key => bias.buckets.rows()[bias.buckets.index(key - query)],
        })
    });
    Tensor::from_iter(pairs, device)
}

impl Dense {
    fn new(op: &Attention, inputs: &Inputs, span: &Span) -> Result<Self> {
        let queries = inputs.queries()?.narrow(0, span.queries.start, span.queries.len())?;
        let (device, width) = (queries.device().clone(), queries.dim(1)?);
        let rows: Vec<usize> = span.keys.iter().cloned().flatten().collect();
        let runs = span.keys.iter().filter(|run| !run.is_empty());
        let runs = runs.map(|run| inputs.keys_values()?.narrow(0, run.start, run.len())?.contiguous());
        let keys_values = Tensor::cat(&runs.collect::<Result<Vec<_>>>()?, 0)?;
        let queries = split_heads(&(queries * f64::from(op.scale))?, op.heads)?;
        let keys = split_heads(&keys_values.narrow(1, 0, width)?, op.heads)?;
        let values = split_heads(&keys_values.narrow(1, width, width)?, op.heads)?;

        let mut scores = queries.matmul(&keys.t()?)?;
        let mut buckets = Vec::new();
        for bias in &op.biases {
            let pairs = pair_buckets(bias, span, &rows, &device)?;
            let dense = bias.table.detach().pad_with_zeros(0, 0, 1)?.contiguous()?.index_select(&pairs, 0)?;
            scores = (&scores + dense.t()?.reshape(scores.shape())?)?;
            buckets.push(pairs);
        }
        if op.layout.causal() {
            let hidden = |query: usize, key: usize| key as isize > query as isize + span.lead();
            let mask = span.queries.clone().flat_map(|query| {
                rows.iter().map(move |&key| if hidden(query, key) { f32::NEG_INFINITY } else { 0.0 })
            });
            scores = scores.broadcast_add(&Tensor::from_iter(mask, &device)?.reshape(((), rows.len()))?)?;
        }
        let top = scores.max_keepdim(D::Minus1)?;
        let raised = scores.broadcast_sub(&top)?.exp()?;
        let sums = raised.sum_keepdim(D::Minus1)?;

        let mask = op.dropout.as_ref().map(|(dropout, key_places)| {
            let queries = &dropout.rows.words()[span.queries.clone()];
            let keys: Vec<u32> = rows.iter().map(|&key| key_places.words()[key]).collect();
            let heads =
                (0..op.heads).map(|head| dropout.hash.for_head(head).factors(queries, &keys, &device));
            Tensor::stack(&heads.collect::<Result<Vec<_>>>()?, 0)
        });
        Ok(Self {
            key_rows: Tensor::from_iter(rows.iter().map(|&row| row as u32), &device)?,
            queries,
            keys,
            values,
            buckets,
            weights: raised.broadcast_div(&sums)?,
            log_sums: (top + sums.log()?)?.squeeze(D::Minus1)?,
            mask: mask.transpose()?,
        })
    }

    fn dropped(&self, x: &Tensor) -> Result<Tensor> {
        self.mask.as_ref().map_or(Ok(x.clone()), |mask| x * mask)
    }
}

pub(super) fn forward(op: &Attention, inputs: &Inputs) -> Result<Output> {
    let (mut values, mut log_sums) = (Vec::new(), Vec::new());
    for span in op.layout.spans() {
        let dense = Dense::new(op, inputs, span)?;
        values.push(join_heads(&dense.dropped(&dense.weights)?.matmul(&dense.values)?)?);
        log_sums.push(dense.log_sums);
    }
    Ok(Output {
        values: Tensor::cat(&values, 0)?.contiguous()?,
        log_sums: Tensor::cat(&log_sums, 1)?.contiguous()?,
    })
}

pub(super) fn backward(op: &Attention, inputs: &Inputs, d_values: &Tensor) -> Result<Gradients> {
    let (mut d_queries, d_keys_values) = (Vec::new(), inputs.keys_values()?.zeros_like()?);
    let mut tables = op.biases.iter().map(|bias| bias.table.zeros_like()).collect::<Result<Vec<_>>>()?;
    for span in op.layout.spans() {
        let dense = Dense::new(op, inputs, span)?;
        let d_out = split_heads(&d_values.narrow(0, span.queries.start, span.queries.len())?, op.heads)?;
        let d_weights = dense.dropped(&d_out.matmul(&dense.values.t()?)?)?;
        let mean = (&d_weights * &dense.weights)?.sum_keepdim(D::Minus1)?;
        let d_scores = (d_weights.broadcast_sub(&mean)? * &dense.weights)?;

        d_queries.push((join_heads(&d_scores.matmul(&dense.keys)?)? * f64::from(op.scale))?);
        let d_keys = join_heads(&d_scores.t()?.matmul(&dense.queries)?)?;
        let d_values = join_heads(&dense.dropped(&dense.weights)?.t()?.matmul(&d_out)?)?;
        let both = Tensor::cat(&[d_keys, d_values], 1)?.contiguous()?;
        let rows = dense.key_rows.unsqueeze(1)?.broadcast_as(both.shape())?.contiguous()?;
        d_keys_values.scatter_add_set(&rows, &both, 0)?;

        let by_pair = d_scores.flatten_from(1)?.t()?.contiguous()?;
        for (table, pairs) in tables.iter_mut().zip(&dense.buckets) {
            let padded = table.pad_with_zeros(0, 0, 1)?.contiguous()?;
            *table = padded.index_add(pairs, &by_pair, 0)?.narrow(0, 0, table.dim(0)?)?;
        }
    }
    let queries = Tensor::cat(&d_queries, 0)?.contiguous()?;
    let inputs = match inputs {
        Inputs::Fused(_) => Inputs::Fused(Tensor::cat(&[queries, d_keys_values], 1)?.contiguous()?),
        Inputs::Split { .. } => Inputs::Split { queries, keys_values: d_keys_values },
    };
    Ok(Gradients { inputs, tables })
}
