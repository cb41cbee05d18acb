//! Saving, resuming and looking up results.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;

use sal_data::Id;
use sal_refine::{ExtractiveRefiner, Item, RefineError, Refiner, Result, read_refined, refine_all};

use crate::{assert_error, strings};

const EXTRACTIVE: ExtractiveRefiner = ExtractiveRefiner { neighbours: 0 };
const TEXTS: [&str; 3] = ["Fig. 1 is \"né\".", "Two\nlines.", ""];

struct Setup {
    ids: [Id; 3],
    mentions: [String; 1],
    paragraphs: [String; 2],
    path: PathBuf,
    dir: tempfile::TempDir,
}

impl Setup {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            ids: [7.into(), "b".into(), 9.into()],
            mentions: strings(["Fig. 1"]),
            paragraphs: strings(["Fig. 1 is \"né\". Fig. 2 is not.", "Two\nlines."]),
            path: dir.path().join("refined.jsonl"),
            dir,
        }
    }

    /// A whole record, one with no mentions and one with no paragraph.
    fn items(&self) -> [Item<'_>; 3] {
        [
            Item { id: &self.ids[0], mentions: &self.mentions, paragraphs: &self.paragraphs[..1] },
            Item { id: &self.ids[1], mentions: &[], paragraphs: &self.paragraphs[1..] },
            Item { id: &self.ids[2], mentions: &self.mentions, paragraphs: &[] },
        ]
    }

    fn run(&self, refiner: &dyn Refiner, items: &[Item<'_>]) -> Result<Vec<String>> {
        refine_all(refiner, items, &self.path, |_| {})
    }

    fn bytes(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap()
    }
}

/// Fails once it has been called this many times.
struct Limited(Cell<usize>);

impl Refiner for Limited {
    fn refine(&self, mentions: &[String], paragraphs: &[String]) -> Result<String> {
        let spent = RefineError::Setting { name: "calls", problem: "is spent" };
        self.0.set(self.0.get().checked_sub(1).ok_or(spent)?);
        EXTRACTIVE.refine(mentions, paragraphs)
    }

    fn fingerprint(&self) -> String {
        EXTRACTIVE.fingerprint()
    }
}

#[test]
fn a_failed_run_keeps_its_results_and_the_next_goes_on() {
    let setup = Setup::new();
    let [first, second, third] = setup.items();
    assert_error(setup.run(&Limited(1.into()), &setup.items()), &["refined.jsonl", "record b", "is spent"]);
    let refined = read_refined(&setup.path).unwrap();
    assert_eq!(refined.get(Item { id: &"7".into(), ..first }).unwrap(), TEXTS[0]);
    assert_error(refined.get(second), &["refined.jsonl", "no result for record b"]);
    assert_error(refined.get(Item { mentions: &[], ..first }), &["record 7", "other mentions or paragraphs"]);

    let mut counts = Vec::new();
    let texts =
        refine_all(&Limited(2.into()), &[third, first, second], &setup.path, |done| counts.push(done));
    assert_eq!(texts.unwrap(), [TEXTS[2], TEXTS[0], TEXTS[1]]);
    assert_eq!(counts, [1, 1, 1]);
}

#[test]
fn a_file_cut_at_any_byte_is_finished() {
    let setup = Setup::new();
    setup.run(&EXTRACTIVE, &setup.items()).unwrap();
    let whole = setup.bytes();
    for length in 0..=whole.len() {
        fs::write(&setup.path, &whole[..length]).unwrap();
        let kept = whole.iter().take(length + 1).filter(|&&byte| byte == b'\n').count();
        assert_eq!(read_refined(&setup.path).unwrap().len(), kept);
        assert_eq!(setup.run(&Limited((3 - kept).into()), &setup.items()).unwrap(), TEXTS);
        assert_eq!(setup.bytes(), whole, "cut at {length}");
    }
}

#[test]
fn other_settings_or_inputs_are_refused_and_change_nothing() {
    let setup = Setup::new();
    let [first, second, third] = setup.items();
    setup.run(&EXTRACTIVE, &[first, second]).unwrap();
    let before = [setup.bytes(), b"{\"refi".to_vec()].concat();
    fs::write(&setup.path, &before).unwrap();

    let moved = Item { mentions: second.paragraphs, paragraphs: &[], ..second };
    assert_error(
        setup.run(&ExtractiveRefiner { neighbours: 1 }, &setup.items()),
        &["jsonl", "other settings"],
    );
    assert_error(setup.run(&EXTRACTIVE, &[third, first, moved]), &["record b", "other mentions"]);
    assert_error(setup.run(&EXTRACTIVE, &[first, third]), &["other inputs", "record b"]);
    assert_error(
        setup.run(&EXTRACTIVE, &[first, second, first]),
        &["record 7", "more than once in the input"],
    );
    assert_eq!(setup.bytes(), before);
}

#[test]
fn a_foreign_or_damaged_file_is_never_cut() {
    let setup = Setup::new();
    let line =
        |refiner, id| format!("{{\"refiner\":\"{refiner}\",\"input\":\"\",\"id\":{id},\"text\":\"\"}}\n");
    for (content, problem) in [
        (r#"{"annotations": []}"#.to_owned(), "line 1 is not a refinement result"),
        ("notes".to_owned(), "line 1"),
        (line("a", 1) + "{\"refiner\":\"\n" + &line("a", 2), "line 2"),
        (line("a", 1) + &line("a", 1), "more than once in the file"),
        (line("a", 1) + &line("b", 2), "other settings"),
    ] {
        fs::write(&setup.path, &content).unwrap();
        assert_error(read_refined(&setup.path), &["refined.jsonl", problem]);
        assert_error(setup.run(&EXTRACTIVE, &setup.items()), &["refined.jsonl", problem]);
        assert_eq!(setup.bytes(), content.as_bytes());
    }
}

#[test]
fn a_bad_path_fails_before_any_work() {
    let setup = Setup::new();
    assert_error(read_refined(&setup.path), &["cannot read", "refined.jsonl"]);
    for path in [setup.dir.path(), &setup.dir.path().join("absent/refined.jsonl")] {
        assert_error(refine_all(&Limited(0.into()), &setup.items(), path, |_| {}), &["cannot write"]);
    }
}

#[test]
fn two_runs_cannot_share_a_file() {
    let setup = Setup::new();
    let second_run = |_| assert_error(setup.run(&EXTRACTIVE, &setup.items()), &["another run"]);
    assert_eq!(refine_all(&EXTRACTIVE, &setup.items(), &setup.path, second_run).unwrap(), TEXTS);
}
