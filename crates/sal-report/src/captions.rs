//! The sections for captions: the challenge's scores, and captions beside their references.

use rayon::prelude::*;
use sal_data::Captioned;
use sal_metrics::{Rouge, caption_length, rouge, score_captions};
use serde::Serialize;

use crate::embed::Thumbnail;
use crate::scene::Scenes;
use crate::view::{Tile, clip, counted, id_name, place, spread};
use crate::{Predictions, Result};

/// The most characters shown of a caption.
const CAPTION_CHARS: usize = 2000;

#[derive(Serialize)]
pub(crate) struct Captions {
    tiles: Vec<Tile>,
    scores: Vec<Score>,
    total: String,
    /// From the highest ROUGE-2 to the lowest.
    pairs: Vec<Pair>,
}

#[derive(Serialize)]
struct Score {
    name: &'static str,
    raw: String,
    /// The raw score, as a percentage of a bar.
    bar: f64,
    normalized: String,
}

#[derive(Serialize)]
struct Pair {
    id: String,
    prediction: String,
    reference: String,
    /// ROUGE-1, ROUGE-2 and ROUGE-L.
    rouge: [String; 3],
    thumbnail: Option<Thumbnail>,
}

impl Captions {
    pub fn new(
        files: &Predictions,
        captioned: &[Captioned],
        examples: usize,
        scenes: Scenes,
    ) -> Result<Self> {
        let total =
            score_captions(captioned.iter().map(Captioned::as_pair)).map_err(|e| files.unscored(e))?;
        let scores = vec![
            Score::new("ROUGE-1", total.rouge1, total.rouge1_normalized),
            Score::new("ROUGE-2", total.rouge2, total.rouge2_normalized),
            Score::new("ROUGE-L", total.rouge_l, total.rouge_l_normalized),
        ];
        let reference_tokens: usize = captioned.par_iter().map(|each| caption_length(&each.reference)).sum();
        let references = format!("tokens; references {:.2}", reference_tokens as f64 / total.count as f64);
        let count = counted(total.count, "caption");
        let tiles = vec![
            Tile::new("ROUGE-2", scores[1].raw.clone(), format!("normalised {}", scores[1].normalized)),
            Tile::new("Mean length", format!("{:.2}", total.mean_length), references),
            Tile::new("BLEU-4", format!("{:.4}", total.bleu4), format!("over {count}")),
        ];

        let mut ranked: Vec<(&Captioned, Rouge)> =
            captioned.par_iter().map(|each| (each, rouge(&each.prediction, &each.reference))).collect();
        ranked.sort_by(|(_, a), (_, b)| b.rouge2.total_cmp(&a.rouge2).then(b.rouge1.total_cmp(&a.rouge1)));
        let pair = |(each, rouge): &(&Captioned, Rouge)| {
            Ok(Pair {
                id: id_name(&each.id),
                prediction: clip(each.prediction.trim(), CAPTION_CHARS),
                reference: clip(&each.reference, CAPTION_CHARS),
                rouge: [rouge.rouge1, rouge.rouge2, rouge.rouge_l].map(|score| format!("{score:.4}")),
                thumbnail: Thumbnail::new(scenes(&each.id)?.image)?,
            })
        };
        let pairs = spread(&ranked, examples).into_par_iter().map(pair).collect::<Result<_>>()?;
        Ok(Self { tiles, scores, total: count, pairs })
    }
}

impl Score {
    fn new(name: &'static str, raw: f64, normalized: Option<f64>) -> Self {
        let normalized = normalized.map_or("undefined at this length".into(), |score| format!("{score:.3}"));
        Self { name, raw: format!("{raw:.4}"), bar: place(100.0 * raw), normalized }
    }
}
