//! The module that sums the word, visual and segment terms of each token.

use std::sync::Arc;

use candle_core::{DType, Tensor};
use candle_nn::{Init, VarBuilder};

use crate::config::check_width;
use crate::inputs::check_shape;
use crate::layout::Layout;
use crate::projection::{Projection, precise};
use crate::regions::{RegionEncoder, Terms};
use crate::{FusionConfig, FusionError, FusionInputs, Result, Segment, Tags};

/// The caller's dropout, from `[tokens, width]` to the same shape. The paper's rate is 0.1.
pub type Dropout<'a> = &'a dyn Fn(&Tensor) -> candle_core::Result<Tensor>;

/// A differentiable `table[rows]`.
#[derive(Clone)]
struct Gather(Arc<GatherFn>);

type GatherFn = dyn Fn(&Tensor, Vec<u32>) -> candle_core::Result<Tensor> + Send + Sync;

impl Default for Gather {
    fn default() -> Self {
        Self(Arc::new(|table, rows| table.index_select(&Tensor::new(rows, table.device())?, 0)))
    }
}

impl std::fmt::Debug for Gather {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Gather")
    }
}

/// Builds a transformer's input from word embeddings, boxes and visual features (SaL, equations 1 to 3).
#[derive(Debug, Clone)]
pub struct Fusion {
    config: FusionConfig,
    width: usize,
    dtype: DType,
    ocr: RegionEncoder,
    objects: RegionEncoder,
    patches: Option<Projection>,
    /// `W_t5` minus the identity, `[width, width]`, for each segment that has one.
    word_offsets: Vec<(Segment, Tensor)>,
    /// `[segments, width]`
    segment: Option<Tensor>,
    gather: Gather,
}

impl Fusion {
    /// Takes the [weights](crate#weights) that `config` switches on from `vb`. `width` is the model's.
    pub fn new(config: FusionConfig, width: usize, vb: VarBuilder) -> Result<Self> {
        config.validate()?;
        check_width("width", width)?;
        let projection =
            |on: bool, name: &str, input| on.then(|| Projection::new(input, width, vb.pp(name))).transpose();
        let zeros = |rows: usize, name: &str| vb.get_with_hints((rows, width), name, Init::Const(0.0));

        let ocr = RegionEncoder {
            boxes: projection(config.ocr_boxes, "ocr.box", 4)?,
            layout: config.layout.then(|| Layout::new(width, vb.pp("ocr.layout"))).transpose()?,
            features: projection(config.ocr_features, "ocr.feature", config.ocr_feature_width)?,
        };
        let objects = RegionEncoder {
            boxes: projection(config.object_boxes, "object.box", 4)?,
            layout: None,
            features: projection(config.object_features, "object.feature", config.object_feature_width)?,
        };
        let patches = projection(config.patches, "patch", config.patch_width)?;
        let mut word_offsets = Vec::new();
        if config.word_projection {
            word_offsets.push((Segment::Ocr, zeros(width, "ocr.word.offset")?));
            word_offsets.push((Segment::Object, zeros(width, "object.word.offset")?));
        }
        let last_segment = if config.patches { Segment::Patch } else { Segment::Object };
        let segment =
            config.segment.then(|| zeros(last_segment as usize + 1, "segment.weight")).transpose()?;
        Ok(Self {
            config,
            width,
            dtype: vb.dtype(),
            ocr,
            objects,
            patches,
            word_offsets,
            segment,
            gather: Gather::default(),
        })
    }

    /// Spreads terms to tokens with `gather`, a differentiable `table[rows]`, in place of candle's
    /// `index_select`, whose backward pass is slow on a GPU.
    pub fn with_gather(
        self,
        gather: impl Fn(&Tensor, Vec<u32>) -> candle_core::Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        Self { gather: Gather(Arc::new(gather)), ..self }
    }

    /// The settings.
    pub fn config(&self) -> &FusionConfig {
        &self.config
    }

    /// The width of the word embeddings and of the output.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The fused input; differentiable in the weights, the word embeddings, the tag and the features.
    ///
    /// Pass `dropout` while training. It is called once, on each token's sum of visual terms (zero for a
    /// token that has none), or not at all if no token has any.
    ///
    /// # Shapes
    /// - `word_embeddings`: `[tokens, width]`, on the weights' device and in their dtype
    /// - returns: `[tokens, width]`
    pub fn forward(
        &self,
        word_embeddings: &Tensor,
        inputs: &FusionInputs,
        dropout: Option<Dropout<'_>>,
    ) -> Result<Tensor> {
        check_shape("word_embeddings", word_embeddings.dims(), &[inputs.tokens.len(), self.width])?;
        if word_embeddings.dtype() != self.dtype {
            return Err(FusionError::DType { got: word_embeddings.dtype(), want: self.dtype });
        }
        inputs.check(&self.config, self.width)?;
        if inputs.tokens.is_empty() {
            return Ok(word_embeddings.clone());
        }

        let mut fused = self.word_terms(word_embeddings, inputs)?;
        if let Some(mut visual) = self.visual_terms(inputs)? {
            if let Some(dropout) = dropout {
                visual = dropout(&visual)?;
            }
            fused = (fused + visual)?;
        }
        if let Some(table) = &self.segment {
            let rows = inputs.tokens.iter().map(|token| token.segment as u32).collect();
            fused = (fused + self.shared_rows(table, rows)?)?;
        }
        Ok(fused)
    }

    /// `W_t5 (word embedding + tag)`, and zero for a patch: `[tokens, width]`.
    fn word_terms(&self, word_embeddings: &Tensor, inputs: &FusionInputs) -> candle_core::Result<Tensor> {
        let device = word_embeddings.device();
        let tokens = &inputs.tokens;
        let mut words = word_embeddings.contiguous()?;

        if let Some(Tags { flags, embedding }) = &inputs.tags
            && flags.contains(&true)
        {
            let zero_then_tag =
                embedding.to_dtype(self.dtype)?.reshape((1, self.width))?.pad_with_zeros(0, 1, 0)?;
            let rows = flags.iter().map(|&flag| u32::from(flag)).collect();
            words = (words + self.shared_rows(&zero_then_tag, rows)?)?;
        }
        for (segment, offset) in &self.word_offsets {
            let rows: Vec<u32> = (0..)
                .zip(tokens)
                .filter(|(_, token)| token.segment == *segment)
                .map(|(row, _)| row)
                .collect();
            if !rows.is_empty() {
                let rows = Tensor::new(rows, device)?;
                words = words.index_add(&rows, &words.index_select(&rows, 0)?.matmul(&offset.t()?)?, 0)?;
            }
        }
        if tokens.iter().any(|token| token.segment == Segment::Patch) {
            let is_patch = tokens.iter().map(|token| u8::from(token.segment == Segment::Patch));
            let is_patch = Tensor::from_iter(is_patch, device)?.unsqueeze(1)?.broadcast_as(words.shape())?;
            words = is_patch.where_cond(&words.zeros_like()?, &words)?;
        }
        Ok(words)
    }

    /// Each token's sum of visual terms, `[tokens, width]`, unless no token has any.
    fn visual_terms(&self, inputs: &FusionInputs) -> candle_core::Result<Option<Tensor>> {
        let patch_rows = inputs.used_rows(Segment::Patch);
        let kinds = [
            (Segment::Ocr, self.ocr.forward(&inputs.ocr, &inputs.used_rows(Segment::Ocr))?),
            (Segment::Object, self.objects.forward(&inputs.objects, &inputs.used_rows(Segment::Object))?),
            (Segment::Patch, Terms::project(self.patches.as_ref(), inputs.patches.as_ref(), patch_rows)?),
        ];

        // One table holds a row of zeros and then the terms of every kind, so one gather serves all tokens.
        let mut parts = Vec::new();
        let mut sources = vec![0_u32; inputs.tokens.len()];
        let mut start = 1;
        for (segment, terms) in kinds {
            let Some(Terms { rows, values }) = terms else { continue };
            for (source, token) in sources.iter_mut().zip(&inputs.tokens) {
                if token.segment == segment
                    && let Some(Ok(index)) = token.region.map(|region| rows.binary_search(&region))
                {
                    *source = (start + index) as u32;
                }
            }
            start += rows.len();
            parts.push(values);
        }
        let Some(device) = parts.first().map(|part| part.device().clone()) else { return Ok(None) };
        parts.insert(0, Tensor::zeros((1, self.width), self.dtype, &device)?);
        self.gather.0(&Tensor::cat(&parts, 0)?, sources).map(Some)
    }

    /// Looks up rows that many tokens share. Their gradients are long sums, which stall in half precision.
    fn shared_rows(&self, table: &Tensor, rows: Vec<u32>) -> candle_core::Result<Tensor> {
        self.gather.0(&table.to_dtype(precise(table.dtype()))?, rows)?.to_dtype(table.dtype())
    }
}
