//! The stages before and after the captioner: refinement and consensus.

use std::path::Path;

use sal_data::{Alternatives, Caption, Figure};
use sal_metrics::NormalizedRouge2;
use sal_refine::{Item, Refiner, refine_all};

use crate::Result;

/// The figures with their paragraphs refined. Results are appended to `journal` as they come, so a
/// second call goes on from there. `progress` is told how many more are done.
pub fn refine(
    refiner: &dyn Refiner,
    figures: &[Figure],
    journal: &Path,
    progress: impl FnMut(usize),
) -> Result<Vec<Figure>> {
    let items: Vec<Item> = figures
        .iter()
        .map(|Figure { id, mentions, paragraphs, .. }| Item { id, mentions, paragraphs })
        .collect();
    let refined = |(figure, text): (&Figure, String)| Figure {
        paragraphs: Some(text).filter(|text| !text.trim().is_empty()).into_iter().collect(),
        ..figure.clone()
    };
    Ok(figures.iter().zip(refine_all(refiner, &items, journal, progress)?).map(refined).collect())
}

/// For each figure, the caption that agrees most with the others (the paper's equation 5).
pub fn consensus(alternatives: Vec<Alternatives>, measure: NormalizedRouge2) -> Vec<Caption> {
    use rayon::prelude::*;
    let pick = |Alternatives { image_id, mut captions }| {
        let caption = measure.consensus(&captions).map(|best| captions.swap_remove(best));
        Caption { image_id, caption: caption.unwrap_or_default() }
    };
    alternatives.into_par_iter().map(pick).collect()
}
