//! An encoder or a decoder: sub-layers in a row.

use candle_core::{DType, Result, Tensor, bail};
use sal_kernels::attention::{Attention, Bias, Buckets, Codes, Layout};
use sal_kernels::dropout::{self, Dropout, Places};
use sal_kernels::{Grads, Key, Params, Slot};

use super::sublayer::Saved;
use super::{Norm, SubLayer};
use crate::DropoutRates;

/// An encoder or a decoder.
#[derive(Clone, Debug)]
pub struct Stack {
    /// The attention heads in each sub-layer.
    pub heads: usize,
    /// Multiplies the products of queries and keys.
    pub attention_scale: f32,
    /// A bias from positions, shared by all its self-attention.
    pub relative_bias: Option<RelativeBias>,
    /// In the order they run.
    pub sublayers: Vec<SubLayer>,
    /// Applied last.
    pub final_norm: Norm,
    /// Multiplies the output.
    pub output_scale: f32,
}

/// T5's bias from the difference of two positions.
#[derive(Clone, Debug)]
pub struct RelativeBias {
    /// `[buckets, heads]`.
    pub table: Slot,
    /// The table's row for each key's position minus the query's.
    pub buckets: Buckets,
}

/// What a stack's sub-layers share in one pass.
pub(crate) struct Scope {
    pub own: Attention,
    /// Cross-attention, and the encoder's output.
    pub cross: Option<(Attention, Tensor)>,
    pub sites: Option<Sites>,
}

/// What decides a stack's dropout masks.
pub(crate) struct Sites {
    pub key: Key,
    pub rates: DropoutRates,
    pub places: Places,
    pub source_places: Places,
}

impl Scope {
    pub fn dropout(
        &self,
        index: usize,
        site: &str,
        rate: impl Fn(&DropoutRates) -> f32,
    ) -> Result<Option<Dropout>> {
        let Some(sites) = &self.sites else { return Ok(None) };
        Dropout::new(rate(&sites.rates), sites.key.fold(index as u64).named(site), &sites.places)
    }

    fn with_dropout(
        &self,
        op: &Attention,
        index: usize,
        keys: impl Fn(&Sites) -> &Places,
    ) -> Result<Attention> {
        let keys = self.sites.as_ref().map(|sites| keys(sites).clone());
        Ok(Attention {
            dropout: self.dropout(index, "core", |rates| rates.attention)?.zip(keys),
            ..op.clone()
        })
    }

    pub fn self_attention(&self, index: usize) -> Result<Attention> {
        self.with_dropout(&self.own, index, |sites| &sites.places)
    }

    pub fn cross_attention(&self, index: usize) -> Result<(Attention, &Tensor)> {
        let Some((op, memory)) = &self.cross else { bail!("an encoder cannot have cross-attention") };
        Ok((self.with_dropout(op, index, |sites| &sites.source_places)?, memory))
    }
}

pub(crate) struct StackTape {
    sublayers: Vec<Saved>,
    /// The final norm's input.
    last: Tensor,
    memory: Option<Tensor>,
    /// At the input and at the output.
    dropouts: [Option<Dropout>; 2],
}

/// The gradients that all of a stack's sub-layers add to.
pub(crate) struct StackGrads {
    /// Those of self-attention's bias tables. After the backward pass, only the caller's extra one.
    pub tables: Vec<Tensor>,
    /// The encoder's output and its gradient.
    pub memory: Option<(Tensor, Tensor)>,
}

impl StackGrads {
    pub fn add_tables(&mut self, tables: Vec<Tensor>) -> Result<()> {
        for (index, table) in tables.into_iter().enumerate() {
            match self.tables.get_mut(index) {
                Some(sum) => *sum = (&*sum + table)?,
                None => self.tables.push(table),
            }
        }
        Ok(())
    }
}

impl Stack {
    /// Attention with no bias.
    pub(crate) fn attention(&self, layout: Layout) -> Attention {
        Attention { scale: self.attention_scale, ..Attention::new(layout, self.heads) }
    }

    /// Attention with the stack's own bias, for tokens at these positions.
    pub(crate) fn self_attention(
        &self,
        params: &Params,
        layout: Layout,
        queries: &Codes,
        keys: &Codes,
    ) -> Result<Attention> {
        let mut op = self.attention(layout);
        if let Some(RelativeBias { table, buckets }) = &self.relative_bias {
            let (query_codes, key_codes) = (queries.clone(), keys.clone());
            op.biases.push(Bias {
                table: params.get(table)?,
                buckets: buckets.clone(),
                query_codes,
                key_codes,
            });
        }
        Ok(op)
    }

    /// Without `record`, each sub-layer's tensors are freed at once, and the tape is of no use.
    pub(crate) fn forward(
        &self,
        params: &Params,
        scope: &Scope,
        x: &Tensor,
        record: bool,
    ) -> Result<(Tensor, StackTape)> {
        let backend = params.backend();
        let dropouts = [
            scope.dropout(0, "input", |rates| rates.residual)?,
            scope.dropout(0, "output", |rates| rates.output)?,
        ];
        let mut x = dropout::apply(backend, x, dropouts[0].as_ref(), 1.0, DType::F32)?;
        let mut sublayers = Vec::new();
        for (index, sublayer) in self.sublayers.iter().enumerate() {
            let (y, saved) = sublayer.forward(params, scope, index, x)?;
            sublayers.extend(record.then_some(saved));
            x = y;
        }
        let y = self.finish(params, &x, dropouts[1].as_ref())?;
        let memory = scope.cross.as_ref().map(|(_, memory)| memory.clone());
        Ok((y, StackTape { sublayers, last: x, memory, dropouts }))
    }

    /// The stack's output, from its last sub-layer's.
    pub(crate) fn finish(&self, params: &Params, x: &Tensor, dropout: Option<&Dropout>) -> Result<Tensor> {
        let backend = params.backend();
        dropout::apply(
            backend,
            &self.final_norm.forward(params, x)?,
            dropout,
            self.output_scale,
            backend.dtype(),
        )
    }

    /// Returns the gradient of the input, and those that the sub-layers share.
    pub(crate) fn backward(
        &self,
        params: &Params,
        tape: StackTape,
        dy: &Tensor,
        grads: &mut Grads,
    ) -> Result<(Tensor, StackGrads)> {
        let backend = params.backend();
        let zeros = |like: &Tensor| Tensor::zeros(like.shape(), DType::F32, like.device());
        let memory = tape.memory.map(|memory| zeros(&memory).map(|zeros| (memory, zeros))).transpose()?;
        let mut shared = StackGrads { tables: Vec::new(), memory };

        let dy = dropout::apply(backend, dy, tape.dropouts[1].as_ref(), self.output_scale, dy.dtype())?;
        let mut dx = self.final_norm.backward(params, &tape.last, &dy, None, grads)?;
        for (sublayer, saved) in self.sublayers.iter().zip(tape.sublayers).rev() {
            dx = sublayer.backward(params, saved, &dx, grads, &mut shared)?;
        }
        if let (Some(bias), false) = (&self.relative_bias, shared.tables.is_empty()) {
            grads.add(&bias.table, &shared.tables.remove(0))?;
        }
        Ok((dropout::apply(backend, &dx, tape.dropouts[0].as_ref(), 1.0, DType::F32)?, shared))
    }
}
