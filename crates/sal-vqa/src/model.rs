//! The model: a backbone, with fusion before it and SCP inside it.

use candle_core::{Tensor, Var};
use sal_data::{Record, Tokenizer};
use sal_fusion::{Fusion, Tags};
use sal_kernels::attention::{Bias, Buckets};
use sal_kernels::dropout::Dropout;
use sal_kernels::rows::Indices;
use sal_kernels::{Grads, Key};
use sal_scp::ScpBias;
use sal_seq2seq::folder::OWN_PREFIX;
use sal_seq2seq::search::Search;
use sal_seq2seq::{Model, Noise, Source, SourceGrads};
use sal_train::{Parameter, Variables};
use sal_tss::{Separation, Sequence, Sequencer};

use crate::example::{Example, Pieces, Summary, Visual, fusion_inputs};
use crate::prefetch::Prefetcher;
use crate::{Result, Settings};

/// SaL. It answers questions; [`Training`](crate::Training) trains it in place.
pub struct Sal {
    backbone: Model,
    settings: Settings,
    sequencer: Sequencer<Pieces>,
    variables: Variables,
    fusion: Fusion,
    scp: Option<ScpBias>,
}

/// The backbone's input for a batch, and the way back from it to the weights that made it.
pub(crate) struct Input {
    pub source: Source,
    ids: Indices,
    words: Var,
}

impl Sal {
    /// Adds SaL's own weights to a backbone. They start from `stored`, by name, or else afresh.
    pub fn new(
        backbone: Model,
        tokenizer: Tokenizer,
        settings: Settings,
        stored: Vec<(String, Tensor)>,
    ) -> Result<Self> {
        settings.check()?;
        let variables = Variables::new(Key::new(settings.train.seed).named("weights"), stored);
        let builder = variables.builder(backbone.backend().device()).pp(OWN_PREFIX.trim_end_matches('.'));
        let heads = backbone.architecture().encoder.heads;
        let backend = backbone.backend().clone();
        let gather =
            move |table: &Tensor, rows: Vec<u32>| Indices::from_iter(rows).gather_tracked(&backend, table);
        Ok(Self {
            sequencer: Sequencer::new(settings.tss.clone(), Pieces(tokenizer))?,
            fusion: Fusion::new(settings.fusion, backbone.width(), builder.pp("fusion"))?.with_gather(gather),
            scp: settings
                .scp
                .config()
                .map(|config| ScpBias::new(config, heads, builder.pp("scp")))
                .transpose()?,
            backbone: backbone.with_recomputation(settings.train.recompute),
            settings,
            variables,
        })
    }

    /// The encoder-decoder.
    pub fn backbone(&self) -> &Model {
        &self.backbone
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.sequencer.vocabulary().0
    }

    /// The SCP bias, unless it is switched off.
    pub fn scp(&self) -> Option<&ScpBias> {
        self.scp.as_ref()
    }

    /// Answers each question, in order, and says what the questions became. `progress` is told how
    /// many more are done.
    pub fn answer(
        &self,
        records: &[Record],
        mut progress: impl FnMut(usize),
    ) -> Result<(Vec<String>, Summary)> {
        let mut examples = self.examples(records)?;
        let all: Vec<usize> = (0..records.len()).collect();
        Ok((self.answer_examples(&mut examples, &all, &mut progress)?, Summary::of(&examples.examples)))
    }

    /// The tokens that the backbone reads for one question.
    pub fn sequence(&self, record: &Record) -> Result<Sequence> {
        Ok(Example::new(&self.sequencer, &self.settings, record)?.sequence)
    }

    pub(crate) fn examples(&self, records: &[Record]) -> Result<Prefetcher> {
        Ok(Prefetcher::new(Example::all(&self.sequencer, &self.settings, records)?, &self.settings))
    }

    /// Answers the examples with these indices.
    pub(crate) fn answer_examples(
        &self,
        examples: &mut Prefetcher,
        indices: &[usize],
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<String>> {
        let lengths: Vec<usize> =
            indices.iter().map(|&index| examples.examples[index].sequence.len()).collect();
        let search = Search { max_new_tokens: self.settings.answer.max_new_tokens, ..Search::default() };
        let members = |batch: &[usize]| batch.iter().map(|&place| indices[place]).collect::<Vec<_>>();
        let source = |batch: &[usize], next: Option<&[usize]>| -> Result<Source> {
            if let Some(next) = next {
                examples.start(&members(next));
            }
            let (examples, visual) = examples.take(&members(batch))?;
            Ok(self.input(&examples, visual, None)?.source)
        };
        let outputs = search.run_all(&self.backbone, &lengths, &vec![0; lengths.len()], source, progress)?;
        outputs.iter().flatten().map(|ids| Ok(self.tokenizer().decode(ids)?.trim().to_owned())).collect()
    }

    /// Equations 1 to 6 of the paper.
    pub(crate) fn input(
        &self,
        examples: &[&Example],
        visual: Visual,
        noise: Option<&Noise>,
    ) -> Result<Input> {
        let sequences = || examples.iter().map(|example| &example.sequence);
        let lengths: Vec<usize> = sequences().map(|sequence| sequence.len()).collect();
        let mut inputs = fusion_inputs(examples, visual);

        // In tag mode the separator's embedding is looked up as one more row, so it gets its gradient.
        let tag = self.sequencer.separator_id().filter(|_| self.settings.tss.separation == Separation::Tag);
        let ids: Indices = sequences().flat_map(|sequence| sequence.ids.iter().copied()).chain(tag).collect();
        let words = Var::from_tensor(&self.backbone.embed(&ids)?)?;
        if tag.is_some() {
            let flags = sequences().flat_map(|sequence| sequence.tagged.iter().copied()).collect();
            inputs.tags = Some(Tags { flags, embedding: words.get(inputs.tokens.len())? });
        }

        let dropout = match noise {
            Some(noise) => Dropout::new(
                noise.rates.residual,
                noise.key.named("fusion"),
                &noise.source_places(&lengths)?,
            )?,
            None => None,
        };
        let drop =
            dropout.map(|dropout| move |x: &Tensor| x * dropout.mask(self.backbone.backend(), x.dim(1)?)?);
        let drop = drop.as_ref().map(|drop| drop as sal_fusion::Dropout);
        let embeddings = self.fusion.forward(&words.narrow(0, 0, inputs.tokens.len())?, &inputs, drop)?;

        let positions = sequences().flat_map(|sequence| &sequence.positions).map(|&position| position as i32);
        let source =
            Source { embeddings, lengths, positions: Some(positions.collect()), bias: self.bias(examples)? };
        Ok(Input { source, ids, words })
    }

    fn bias(&self, examples: &[&Example]) -> Result<Option<Bias>> {
        let boxes: Vec<_> = examples.iter().flat_map(|example| example.ocr_boxes()).collect();
        let Some(scp) = self.scp.as_ref().filter(|_| boxes.iter().any(Option::is_some)) else {
            return Ok(None);
        };
        let compact = scp.compact(&boxes)?;
        Ok(Some(Bias::within(
            compact.table,
            Buckets::new(compact.buckets)?,
            compact.codes.into_iter().collect(),
        )))
    }

    /// Carries the gradients of the backbone's input on to fusion, SCP and the word embeddings.
    pub(crate) fn input_backward(&self, input: Input, found: SourceGrads, grads: &mut Grads) -> Result<()> {
        // `backward` differentiates a tensor's sum, and the gradient of sum(x * dx) in x is dx.
        if let Some((bias, d_table)) = input.source.bias.zip(found.bias_table) {
            self.variables.add_gradients(&(bias.table * d_table)?.backward()?)?;
        }
        let found = (&input.source.embeddings * found.embeddings)?.backward()?;
        self.variables.add_gradients(&found)?;
        if let Some(d_words) = found.get(&input.words) {
            self.backbone.embed_backward(&input.ids, &d_words.detach().contiguous()?, grads)?;
        }
        Ok(())
    }

    /// SaL's own weights, with their learning-rate factors.
    pub(crate) fn own_parameters(&self) -> Vec<Parameter> {
        let mut parameters = self.variables.parameters();
        for parameter in &mut parameters {
            if sal_fusion::is_feature_projection(&parameter.name) {
                parameter.rate_factor = sal_fusion::FEATURE_LEARNING_RATE_FACTOR;
            } else if parameter.name.ends_with(".scp.table") {
                parameter.rate_factor = self.settings.scp.rate_factor;
            }
        }
        parameters
    }
}
