//! What a stack's sub-layers share in one pass.

use candle_core::{Result, Tensor, bail};
use sal_kernels::Key;
use sal_kernels::attention::{Attention, Codes, Layout};
use sal_kernels::dropout::{Dropout, Places};

use crate::DropoutRates;

pub(crate) struct Scope {
    /// Each token's position.
    pub positions: Codes,
    pub own: Attention,
    /// With blocks, the number of sequences, and the layout for shifted blocks.
    pub blocks: Option<(usize, Layout)>,
    /// Cross-attention, and the encoder's output.
    pub cross: Option<(Attention, Tensor)>,
    pub sites: Option<Sites>,
}

/// What decides a stack's dropout masks.
pub(crate) struct Sites {
    pub key: Key,
    pub rates: DropoutRates,
    /// The stack's tokens.
    pub tokens: Places,
    /// Its tokens and then its globals.
    pub rows: Places,
    /// The keys of cross-attention.
    pub source: Places,
}

impl Scope {
    /// The rows that are tokens. Any others are globals.
    pub fn tokens(&self) -> usize {
        self.positions.values().len()
    }

    /// For the stack's input and output.
    pub fn outer_dropouts(&self) -> Result<[Option<Dropout>; 2]> {
        let Some(Sites { key, rates, tokens, .. }) = &self.sites else { return Ok([None, None]) };
        let at = |site, rate| Dropout::new(rate, key.fold(0).named(site), tokens);
        Ok([at("input", rates.residual)?, at("output", rates.output)?])
    }

    /// For a site of the sub-layer at `index`.
    pub fn dropout(
        &self,
        index: usize,
        site: &str,
        rate: impl Fn(&DropoutRates) -> f32,
    ) -> Result<Option<Dropout>> {
        let Some(sites) = &self.sites else { return Ok(None) };
        Dropout::new(rate(&sites.rates), sites.key.fold(index as u64).named(site), &sites.rows)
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

    pub fn self_attention(&self, index: usize, shifted: bool) -> Result<Attention> {
        let mut op = self.with_dropout(&self.own, index, |sites| &sites.rows)?;
        if let Some((_, layout)) = self.blocks.as_ref().filter(|_| shifted) {
            op.layout = layout.clone();
        }
        Ok(op)
    }

    pub fn cross_attention(&self, index: usize) -> Result<(Attention, &Tensor)> {
        let Some((op, memory)) = &self.cross else { bail!("an encoder cannot have cross-attention") };
        Ok((self.with_dropout(op, index, |sites| &sites.source)?, memory))
    }
}
