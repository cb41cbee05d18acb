//! Labels, sentences and the extractive refiner.

use candle_core::Device;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sal_refine::{ExtractiveRefiner, RefineSettings, Refiner, labels, most_named, sentences};

use crate::strings;

#[test]
fn labels_are_found_however_they_are_spelt() {
    let cases = [
        ("see Fig. 3.", "Figure 3"),
        (
            "FIG. 3b, fig.3, Fig 3(a), Figure~3, figure\u{a0}03A1",
            "Figure 3; Figure 3; Figure 3; Figure 3; Figure 3",
        ),
        ("Figures 2 and 3", "Figure 2; Figure 3"),
        ("Figs. 1, 2a, and 4–6", "Figure 1; Figure 2; Figure 4; Figure 5; Figure 6"),
        ("Figures S1 to S3", "Figure S1; Figure S2; Figure S3"),
        ("Figs. 3(a) and (b) and 4", "Figure 3; Figure 4"),
        ("Figures 5A–C, 5E and 6A,B", "Figure 5; Figure 6"),
        ("Figs. 1-900", "Figure 1; Figure 900"),
        ("Fig. 2.4 and Fig. A.1.The end", "Figure 2.4; Figure A.1"),
        ("Table II, Tab. 4, Tables III-V", "Table II; Table 4; Table III; Table IV; Table V"),
        ("in Fig. 2, 30 runs fail", "Figure 2"),
        ("Fig. 2 and I agree; Fig. 4 and 0.5 mm", "Figure 2; Figure 4"),
        ("Supplementary Fig. 2, Supplementary Figure S2", "Supplementary Figure 2; Figure S2"),
        ("Extended Data Fig. 1, Appendix 2—figure 3", "Extended Data Figure 1; Appendix 2—figure 3"),
        ("(Figure 1A, Figure 1—figure supplement 2B)", "Figure 1; Figure 1—figure supplement 2"),
        ("Figure 4—figure Supplements 1 and 2", "Figure 4—figure supplement 1; Figure 4—figure supplement 2"),
        ("Figure 1—source data 2", ""),
        ("config 3, stable 2, the figure Is, figure 2019, table", ""),
    ];
    for (text, expected) in cases {
        let found: Vec<String> = labels(text).iter().map(ToString::to_string).collect();
        assert_eq!(found.join("; "), expected, "{text:?}");
    }
}

#[test]
fn the_most_named_wins_and_ties_are_settled() {
    let winner = |mentions: &[&str]| most_named(mentions).map(|label| label.to_string());
    assert_eq!(winner(&["Fig. 1 and Fig. 2", "Figures 2-4"]).unwrap(), "Figure 2");
    assert_eq!(winner(&["Fig. 1 and Table II", "Table II"]).unwrap(), "Table II");
    assert_eq!(winner(&["Table 1, Fig. 9, Fig. 2"]).unwrap(), "Figure 9");
    assert_eq!((winner(&["no label"]), winner(&[])), (None, None));
}

#[test]
fn sentences_survive_abbreviations_and_decimals() {
    let expected = [
        "Li et al. Show 0.5 in Fig. 3 (cf. Eq. 2), e.g. Adam vs. SGD.",
        "Is it E. coli?",
        "It grows with N.",
        "mRNA falls (see Figs. 1 and 2.)",
        "The answer is no.",
        "Run No. 5 is by J. R. Smith, i.e. Not ours!",
        "“It ends.”",
        "12 remain",
    ];
    assert_eq!(sentences(&format!(" {}\n", expected.join(" \n"))), expected);
    assert!(sentences(" \n").is_empty());
}

#[test]
fn extraction_keeps_naming_sentences_and_their_neighbours() {
    let paragraphs = strings([
        "One. Two. See Fig. 3a. Four. Figs. 2-4 agree. Six. Fig. 30 differs. Eight.",
        "Nothing here.",
        "Figure 3 again. Next. Last.",
    ]);
    let refine =
        |neighbours| ExtractiveRefiner { neighbours }.refine(&strings(["FIG. 3"]), &paragraphs).unwrap();
    assert_eq!(refine(0), "See Fig. 3a. Figs. 2-4 agree. Figure 3 again.");
    assert_eq!(refine(1), "Two. See Fig. 3a. Four. Figs. 2-4 agree. Six. Figure 3 again. Next.");
    assert_eq!(refine(usize::MAX), format!("{} {}", paragraphs[0], paragraphs[2]));
}

#[test]
fn with_nothing_to_go_by_the_paragraph_stays() {
    let refiner = RefineSettings::default().open(&Device::Cpu).unwrap();
    let paragraphs = strings(["One.  Two. Three. See Fig. 2.", " ", "Four."]);
    for mentions in [&[][..], &strings(["no label"]), &strings(["Fig. 9"])] {
        assert_eq!(refiner.refine(mentions, &paragraphs).unwrap(), "One.  Two. Three. See Fig. 2. Four.");
        assert_eq!(refiner.refine(mentions, &[]).unwrap(), "");
    }
}

#[test]
fn settings_have_defaults_and_refuse_unknown_keys() {
    let settings: RefineSettings = serde_json::from_str(r#"{"neighbours": 2}"#).unwrap();
    assert_eq!(settings, RefineSettings { neighbours: 2, ..RefineSettings::default() });
    assert!(serde_json::from_str::<RefineSettings>(r#"{"neighbors": 2}"#).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn splitting_loses_nothing_and_labels_read_back(
        text in r"(Figs?\. |Table |—figure supplement |[0-9]|[IVXS]|[-–,.() ]| and |\. |.){0,24}",
    ) {
        prop_assert!(sentences(&text).join(" ").split_whitespace().eq(text.split_whitespace()));
        for label in labels(&text) {
            prop_assert_eq!(labels(&label.to_string()), [label]);
        }
    }
}
