//! Runs that are killed, signalled, damaged, changed and shared among processes.
#![cfg(unix)]

use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use sal_data::{generated_figures, nearest_word_scenes, write_figures, write_records};
use serde_json::{Value, json};

use crate::Desk;

const TRAIN: &str =
    "vqa train --train q.json --val q.json --ocr ocr.json --model @t5 --batch-size 6 --lr 0.003";

fn desk() -> Desk {
    let desk = Desk::new();
    write_records(&nearest_word_scenes(10, 0), desk.path("q.json"), desk.path("ocr.json")).unwrap();
    desk
}

fn start(mut command: Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn signal(name: &str, process: impl ToString) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", process.to_string())])
            .status()
            .unwrap()
            .success()
    );
}

impl Desk {
    fn names(&self, dir: &str) -> Vec<String> {
        let entries = self.path(dir).read_dir().into_iter().flatten().flatten();
        let mut names: Vec<String> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The log without its clock readings.
    fn log(&self, run: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.path(run).join("log.jsonl")).unwrap_or_default();
        let mut lines: Vec<Value> = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        lines
            .iter_mut()
            .for_each(|line| (line["time"], line["tokens_per_second"]) = (Value::Null, Value::Null));
        lines
    }

    /// Waits until `ready`, and fails if the process ends first.
    #[track_caller]
    fn wait_until(&self, child: &mut Child, ready: impl Fn() -> bool) {
        while !ready() {
            assert!(child.try_wait().unwrap().is_none(), "the run ended early");
            sleep(Duration::from_micros(200));
        }
    }

    #[track_caller]
    fn assert_same_run(&self, got: &str, want: &str, steps: usize) {
        let last = ["model", "optimizer"].map(|name| format!("checkpoint-{steps}/{name}.safetensors"));
        for file in last.iter().map(String::as_str).chain(["model.safetensors"]) {
            assert!(
                self.read(&format!("{got}/{file}")) == self.read(&format!("{want}/{file}")),
                "{file} differs"
            );
        }
        assert_eq!(self.log(got), self.log(want));
    }

    /// Kills a run again and again, by turns at a random moment and while it saves.
    fn survives_kills(&self, train: &str, kills: usize) {
        let steps = 10 * kills + 100;
        let train =
            format!("{train} --steps {steps} --set train.checkpoint_every=3 --set train.validate_every=20");
        self.succeeds(&format!("{train} --out plain"));
        let (killed, mut during_saves) = (format!("{train} --out killed --resume"), 0);
        let is_saving = || self.names("killed").iter().any(|name| name.starts_with(".sal-checkpoint"));
        for kill in 0..kills {
            let mut child = start(self.command(&killed));
            self.wait_until(&mut child, || self.log("killed").len() >= 10 * kill && !is_saving());
            match kill % 2 {
                0 => sleep(Duration::from_micros(u64::from(
                    sal_kernels::Key::new(kill as u64).bits() % 10_000,
                ))),
                _ => self.wait_until(&mut child, is_saving),
            }
            child.kill().unwrap();
            assert_eq!(child.wait().unwrap().code(), None, "it had finished");
            during_saves += usize::from(is_saving());
        }
        println!("{during_saves} of {kills} kills came during a save");
        self.succeeds(&killed);
        self.assert_same_run("killed", "plain", steps);
        let kept =
            |run| self.names(run).into_iter().filter(|name| !name.starts_with("events")).collect::<Vec<_>>();
        assert_eq!(kept("killed"), kept("plain"));
    }
}

#[test]
fn a_run_killed_twenty_times_ends_with_the_same_bits() {
    desk().survives_kills(TRAIN, 20);
}

#[test]
fn so_does_a_brio_run() {
    let (desk, mut figures) = (Desk::new(), generated_figures(5, 0));
    figures.iter_mut().for_each(|figure| figure.caption = Some("red boat on sea".into()));
    write_figures(desk.path("f.json"), &figures).unwrap();
    let texts = ["red boat", "cat", "red boat on sky"];
    desk.write(
        "c.json",
        Value::from_iter(figures.iter().map(|it| json!({"image_id": it.id, "candidates": texts})))
            .to_string(),
    );
    let sets = "--train f.json --val f.json --set input.paragraph_tokens=20 --set input.mention_tokens=20";
    desk.succeeds(&format!("caption train {sets} --model @t5 --out m --steps 100 --lr 0.01"));
    desk.survives_kills(&format!("caption brio {sets} --model m --candidates c.json --lr 0.003"), 5);
}

#[test]
fn signals_save_and_a_folder_is_not_shared() {
    let desk = desk();
    let train = format!("{TRAIN} --steps 100000 --set train.validate_every=100000 --out m --resume");
    for name in ["TERM", "INT", "USR1"] {
        let (before, mut child) = (desk.log("m").len(), start(desk.command(&train)));
        desk.wait_until(&mut child, || desk.log("m").len() > before + 2);
        desk.fails(&train, &["m is in use by another run"]);
        signal(name, child.id());
        let (output, steps) = (child.wait_with_output().unwrap(), desk.log("m").len());
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.contains(&format!("with step {steps} saved")),
            "{message}"
        );
        assert_eq!(desk.json(&format!("m/checkpoint-{steps}/state.json"))["visits"], 6 * steps);
        assert!(before == 0 || message.contains(&format!("resuming from checkpoint-{before}")), "{message}");
    }
}

#[test]
fn a_damaged_checkpoint_is_skipped_and_a_full_disk_harms_none() {
    let desk = desk();
    let train = format!("{TRAIN} --steps 12 --set train.validate_every=4");
    desk.succeeds(&format!("{train} --out plain"));
    let train = format!("{train} --out m --resume");
    desk.succeeds(&train);
    type Damage = fn(&mut Vec<u8>);
    let damages: [(&str, Damage); 4] = [
        ("model.safetensors", |bytes| bytes.truncate(100)),
        ("optimizer.safetensors", |bytes| *bytes.last_mut().unwrap() ^= 1),
        ("state.json", Vec::clear),
        ("checksums.json", |bytes| bytes.truncate(9)),
    ];
    for (file, damage) in damages {
        let mut bytes = desk.read(&format!("m/checkpoint-12/{file}"));
        damage(&mut bytes);
        desk.write(&format!("m/checkpoint-12/{file}"), bytes);

        // No file may pass 20 KiB or 40 KiB, as the shell counts, so the next checkpoint cannot be written.
        let full = desk
            .launched(&["sh", "-c", "trap '' XFSZ; ulimit -f 40; exec \"$@\"", "sh"], &train)
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&full.stderr);
        let said = ["checkpoint-12 is damaged", "resuming from checkpoint-8", "cannot write"];
        assert!(
            full.status.code() == Some(1) && said.iter().all(|part| message.contains(part)),
            "{file}: {message}"
        );
        assert!(desk.names("m").iter().all(|name| !name.starts_with(".sal-") && name != "checkpoint-12"));
        desk.succeeds(&train);
        desk.assert_same_run("m", "plain", 12);
    }
    for name in desk.names("m").iter().filter(|name| name.starts_with("checkpoint")) {
        desk.write(&format!("m/{name}/state.json"), "");
    }
    desk.fails(&train, &["checkpoint-12 is damaged, and no older one is whole"]);
    desk.assert_same_run("m", "plain", 12);
}

#[test]
fn a_resumed_run_is_held_to_its_data_and_settings() {
    let desk = desk();
    let train =
        format!("{TRAIN} --steps 9 --set train.checkpoint_every=2 --set train.keep_checkpoints=3 --out m");
    desk.succeeds(&train);
    let checkpoints: Vec<_> =
        desk.names("m").into_iter().filter(|name| name.starts_with("checkpoint")).collect();
    assert_eq!(checkpoints, ["checkpoint-6", "checkpoint-8", "checkpoint-9"]);
    let before = (desk.names("m"), desk.read("m/log.jsonl"));

    desk.fails(&train, &["earlier run", "--resume"]);
    let resume = format!("{train} --resume");
    desk.fails(&resume.replace("--steps 9", "--steps 10"), &["train.steps was 9 and is now 10"]);
    desk.fails(&format!("{resume} --set dropout=0.3"), &["dropout was unset and is now 0.3"]);
    desk.fails(&resume.replace("@t5", "m/checkpoint-6"), &["starting model's weights changed"]);
    desk.fails(&resume.replace("@t5", "@flan"), &["backbone.feed_forward_proj"]);
    let mut questions = desk.json("q.json");
    questions["data"][3]["answers"][0] = "other".into();
    desk.write("changed.json", questions.to_string());
    desk.fails(&resume.replace("--val q.json", "--val changed.json"), &["the validation data changed"]);
    desk.fails(
        &resume.replace("--train q.json", "--train q.json q.json"),
        &["training data changed, from 10 examples to 20"],
    );
    desk.fails(&resume.replace("--out m", "--out ."), &["is not empty"]);
    assert!(before == (desk.names("m"), desk.read("m/log.jsonl")) && !desk.path(".lock").exists());

    desk.succeeds(&format!("{} --set train.recompute=true", resume.replace("@t5", "m/checkpoint-9")));
    desk.write("m/run.json", r#"{"format_version": 99}"#);
    desk.fails(&resume, &["format version 99", "upgrade"]);
}

#[test]
fn an_export_has_the_backbone_alone_and_still_answers() {
    let desk = desk();
    desk.succeeds(&format!("{TRAIN} --steps 30 --out m"));
    desk.succeeds("export --model m --out e");
    let has = |file, name: &str| desk.read(file).windows(name.len()).any(|window| window == name.as_bytes());
    assert!(has("e/sal.safetensors", "sal.scp.table") && !has("e/model.safetensors", "\"sal."));
    let answers = ["m", "e", "m/checkpoint-30"].map(|model| {
        desk.succeeds(&format!("vqa predict --model {model} --questions q.json --ocr ocr.json --out p.json"));
        desk.read("p.json")
    });
    assert!(answers[0] == answers[1] && answers[0] == answers[2]);
    desk.fails("export --model m --out e", &["e is not empty"]);
}

#[test]
fn ranks_with_no_engine_are_refused() {
    let launcher = ["env", "WORLD_SIZE=2", "RANK=1", "LOCAL_RANK=1"];
    let output = desk().launched(&launcher, &format!("{TRAIN} --out m --device cpu")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("start them with mpirun or srun"), "{output:?}");
}

#[cfg(feature = "mpi")]
mod mpi {
    use sal_kernels::verify::relative_error;

    use super::*;

    /// Each rank writes its process id to `pid-RANK`.
    fn on_two(desk: &Desk, line: &str) -> Child {
        let script = "echo $$ > pid-$OMPI_COMM_WORLD_RANK; exec \"$@\"";
        let mut command =
            desk.launched(&["mpirun", "--oversubscribe", "-n", "2", "sh", "-c", script, "sh"], line);
        command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        start(command)
    }

    fn pid(desk: &Desk, rank: usize) -> String {
        String::from_utf8(desk.read(&format!("pid-{rank}"))).unwrap()
    }

    fn assert_weights_close(desk: &Desk, got: &str, want: &str) {
        let load = |run| {
            candle_core::safetensors::load(
                desk.path(run).join("checkpoint-20/model.safetensors"),
                &candle_core::Device::Cpu,
            )
        };
        let got = load(got).unwrap();
        let errors =
            load(want).unwrap().into_iter().map(|(name, want)| relative_error(&got[&name], &want).unwrap());
        let worst = errors.max_by(f64::total_cmp).unwrap();
        println!("worst relative error {worst:.1e}");
        assert!(worst <= 1e-4);
    }

    #[test]
    fn two_ranks_equal_one_and_resume_on_one() {
        let (desk, train) = (desk(), format!("{TRAIN} --steps 20 --set train.validate_every=10"));
        let alone = desk.succeeds(&format!("{train} --out one"));
        let output = on_two(&desk, &format!("{train} --out two")).wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(String::from_utf8(output.stdout).unwrap(), alone.replace("one", "two"));
        assert_weights_close(&desk, "two", "one");

        std::fs::remove_dir_all(desk.path("two/checkpoint-20")).unwrap();
        desk.succeeds(&format!("{train} --out two --resume"));
        assert_weights_close(&desk, "two", "one");
    }

    #[test]
    fn a_signal_to_one_rank_stops_both_and_so_does_its_death() {
        let desk = desk();
        let train = format!("{TRAIN} --steps 100000 --set train.validate_every=100000 --out m --resume");
        for (name, saves) in [("TERM", true), ("KILL", false)] {
            let (before, mut child) = (desk.log("m").len(), on_two(&desk, &train));
            desk.wait_until(&mut child, || desk.log("m").len() > before + 2);
            signal(name, pid(&desk, 1));
            let output = child.wait_with_output().unwrap();
            let stopped = format!("with step {} saved", desk.log("m").len());
            assert!(!output.status.success(), "{output:?}");
            assert_eq!(String::from_utf8_lossy(&output.stderr).contains(&stopped), saves, "{output:?}");
        }
    }
}
