use image::RgbImage;
use sal_report::{Report, Results, Scene};

use crate::*;

#[test]
fn captions_stand_beside_their_references_from_best_to_worst() {
    let report = of_results(Results::Captions(vec![
        captioned("half", "Losses per epoch", "loss per step"),
        captioned("none", "", "a bar chart"),
        captioned("same", "time to first token", "time to first token"),
    ]));
    let html = page_with(&report, &Scene { image: Some(RgbImage::new(8, 8)), ..Scene::default() });
    let pairs: Vec<_> = all(&html, "<article[^>]*>(.*?)</article>").into_iter().map(words_of).collect();
    assert_eq!(
        pairs[1],
        "Predicted Losses per epoch Reference loss per step half ROUGE-1 0.6667 ROUGE-2 0.5000 ROUGE-L 0.6667"
    );
    assert_eq!((ids(&html), pictures(&html).len()), (vec!["same", "half", "none"], 3));
    assert_eq!(tiles(&html)[1], "Mean length 2.33 tokens; references 3.33");
    let normalized = 0.5 / sal_metrics::random_baseline(7.0 / 3.0).rouge2;
    assert_eq!(rows(&html)[1], format!("ROUGE-2 {normalized:.3} 0.5000"));

    assert_eq!(ids(&page(&Report { examples: 2, ..report })), ["same", "none"]);
}

#[test]
fn captions_too_short_for_the_curve_have_no_normalised_score() {
    let html = page(&of_results(Results::Captions(vec![captioned("1", "", "Figure 1: loss")])));
    assert_eq!(rows(&html)[1], "ROUGE-2 undefined at this length 0.0000");
}
