//! Checks on the SciCap and eLife records under `SAL_DATA`. `--nocapture` shows the figures.

use std::path::PathBuf;

use sal_refine::{ExtractiveRefiner, Refiner, labels, most_named};
use serde::Deserialize;

#[derive(Deserialize)]
struct File {
    annotations: Vec<Record>,
}

#[derive(Deserialize)]
struct Record {
    caption: String,
    mention: Vec<Vec<String>>,
    paragraph: Vec<String>,
}

#[test]
#[ignore = "needs real data"]
fn the_most_named_figure_is_usually_the_captioned_one() {
    let folder = PathBuf::from(std::env::var_os("SAL_DATA").expect("SAL_DATA names the data folder"));
    for name in ["scicap/train.json", "scicap/val.json", "elife/train.json", "elife/val.json"] {
        let records = sal_data::read_json::<File>(folder.join(name)).unwrap().annotations;
        let (mut same, mut unnamed, mut words_before, mut words_after) = (0, 0, 0, 0);
        for Record { caption, mention, paragraph } in &records {
            let mentions = mention.concat();
            match most_named(&mentions) {
                Some(label) => same += usize::from(labels(caption).first() == Some(&label)),
                None => unnamed += 1,
            }
            let refined = ExtractiveRefiner { neighbours: 1 }.refine(&mentions, paragraph).unwrap();
            let words = (paragraph.join(" ").split_whitespace().count(), refined.split_whitespace().count());
            assert!(words.1 <= words.0 && (words.1 > 0 || words.0 == 0), "{name}: {caption}");
            (words_before, words_after) = (words_before + words.0, words_after + words.1);
        }
        let count = records.len();
        let (before, after) = (words_before / count, words_after / count);
        println!("{name}: {same} of {count} match, {unnamed} name nothing; mean words {before} -> {after}");
        assert!(same * 100 >= count * 94, "{name}: {same} of {count}");
    }
}
