//! What a model was trained to read, and the check that questions give it the same.

use sal_data::{Features, Record};
use serde::{Deserialize, Serialize};

use crate::{Result, Settings, VqaError};

/// What the training data had. [`Settings::record_inputs`] fills it in, and the model keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Inputs {
    /// Whether any OCR word had a box. If none did, boxes are left out, since the weights that read
    /// them are untrained. Default true.
    pub boxes: bool,
    /// Likewise for objects. Default true.
    pub objects: bool,
    /// What made the OCR words' features, if the model reads them.
    pub ocr_features: Option<String>,
    /// What made the objects' features.
    pub object_features: Option<String>,
    /// What made the image patches.
    pub patches: Option<String>,
    /// The patches of one image. Default 196.
    pub patch_count: usize,
}

impl Default for Inputs {
    fn default() -> Self {
        Self {
            boxes: true,
            objects: true,
            ocr_features: None,
            object_features: None,
            patches: None,
            patch_count: 196,
        }
    }
}

/// One of the three kinds of visual features.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Ocr,
    Objects,
    Patches,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Ocr, Self::Objects, Self::Patches];

    /// Its switch under `fusion`, and its entry under `inputs`.
    pub fn setting(self) -> &'static str {
        ["ocr_features", "object_features", "patches"][self as usize]
    }

    pub fn of(self, record: &Record) -> Option<&Features> {
        [&record.visual.ocr, &record.visual.objects, &record.visual.patches][self as usize].as_ref()
    }

    /// The features' width, if the model reads them.
    pub fn width(self, Settings { tss, fusion, inputs, .. }: &Settings) -> Option<usize> {
        match self {
            Self::Ocr => (tss.ocr && fusion.ocr_features).then_some(fusion.ocr_feature_width),
            Self::Objects => (tss.objects && inputs.objects && fusion.object_features)
                .then_some(fusion.object_feature_width),
            Self::Patches => fusion.patches.then_some(fusion.patch_width),
        }
    }

    /// A record's features if the model reads them. They must come from what it was trained on.
    pub fn checked(self, record: &Record, settings: &Settings) -> Result<Option<Features>> {
        if self.width(settings).is_none() || self == Self::Ocr && record.words.is_empty() {
            return Ok(None);
        }
        let (inputs, name) = (&settings.inputs, self.setting());
        let trained = [&inputs.ocr_features, &inputs.object_features, &inputs.patches][self as usize];
        let problem = match (self.of(record), trained) {
            (Some(features), Some(trained)) if features.extractor() == trained => {
                return Ok(Some(features.clone()));
            }
            (Some(features), Some(trained)) => format!(
                "its {name} are from {:?}, but the model is for those from {trained:?}",
                features.extractor()
            ),
            (Some(_), None) => {
                format!("inputs.{name} does not name an extractor; call Settings::record_inputs")
            }
            (None, _) => format!("fusion.{name} is on, but image {} has none", record.image),
        };
        Err(VqaError::question(&record.id, problem))
    }
}

impl Settings {
    /// Whether the model needs a detector's output: objects, or the OCR words' region features.
    pub fn reads_regions(&self) -> bool {
        self.tss.objects && self.inputs.objects || Kind::Ocr.width(self).is_some()
    }

    /// Switches on the region features that `train` has, as in the paper's full model.
    pub fn with_features_of(mut self, train: &[Record]) -> Self {
        let any = |kind: Kind| train.iter().any(|record| kind.of(record).is_some());
        self.fusion.ocr_features |= any(Kind::Ocr);
        self.fusion.object_features |= any(Kind::Objects);
        self
    }

    /// Fills in [`inputs`](Self::inputs) and the features' widths from the training questions.
    /// `earlier` is that of the SaL model that training starts from, whose features must go on.
    pub fn record_inputs(&mut self, train: &[Record], earlier: Option<&Inputs>) -> Result<()> {
        let has_box = |record: &Record| record.words.iter().any(|word| word.bbox.is_some());
        self.inputs.boxes = earlier.is_some_and(|earlier| earlier.boxes) || train.iter().any(has_box);
        self.inputs.objects = earlier.is_some_and(|earlier| earlier.objects)
            || self.fusion.object_features
            || train.iter().any(|record| !record.objects.is_empty());
        for kind in Kind::ALL {
            // A matrix with no rows may have been saved with no width.
            let has_rows = |record: &&Record| {
                [!record.words.is_empty(), !record.objects.is_empty(), true][kind as usize]
            };
            let sample = train.iter().filter(has_rows).chain(train).find_map(|record| kind.of(record));
            let Some(features) = sample.filter(|_| kind.width(self).is_some()) else { continue };
            let (matrix, Self { fusion, inputs, .. }) = (features.read()?, &mut *self);
            let (name, width) = match kind {
                Kind::Ocr => (&mut inputs.ocr_features, &mut fusion.ocr_feature_width),
                Kind::Objects => (&mut inputs.object_features, &mut fusion.object_feature_width),
                Kind::Patches => (&mut inputs.patches, &mut fusion.patch_width),
            };
            if name.is_none() {
                *name = Some(features.extractor().into());
                *width = if matrix.rows > 0 { matrix.width } else { *width };
                inputs.patch_count = if kind == Kind::Patches { matrix.rows } else { inputs.patch_count };
            }
        }
        Ok(())
    }
}
