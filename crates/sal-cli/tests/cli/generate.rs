use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::{Desk, fixture};

#[test]
fn one_line_comes_out_for_each_that_goes_in() {
    let expected: serde_json::Value = sal_data::read_json(fixture("t5/expected.json")).unwrap();
    let lines: Vec<String> = serde_json::from_value(expected["lines"].clone()).unwrap();
    let desk = Desk::new();
    desk.write("lines.txt", format!("\u{feff}{}\r\n\r\n", lines.join("\r\n")));
    for case in expected["searches"].as_array().unwrap() {
        let flag = |(option, value): (&String, &serde_json::Value)| {
            format!(" --{} {}", option.replace('_', "-"), value.to_string().trim_matches('"'))
        };
        let flags: String = case["search"].as_object().unwrap().iter().map(flag).collect();
        let output = desk.succeeds(&format!("generate --model @t5 --input lines.txt{flags}"));
        let output: Vec<Vec<&str>> = output.lines().map(|line| line.split('\t').collect()).collect();
        assert_eq!(output.len(), lines.len() + 1);
        assert_eq!(serde_json::json!(output[..lines.len()]), case["texts"], "{flags}");
    }

    desk.write("empty.txt", "");
    assert_eq!(desk.succeeds("generate --model @t5 --input empty.txt"), "");
}

#[test]
#[cfg(unix)]
fn a_pipe_is_answered_before_it_ends() {
    let line = "generate --model @t5 --input /dev/stdin --max-new-tokens 3 --do-sample --quantize int8";
    let (desk, lines) = (Desk::new(), "cat\n".repeat(2100));
    let mut child = desk.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    input.write_all(lines.as_bytes()).unwrap();
    let mut output = BufReader::new(output).lines().map(Result::unwrap);
    let first: Vec<String> = output.by_ref().take(2048).collect();
    drop(input);
    let rest: Vec<String> = output.collect();
    assert!(child.wait().unwrap().success());
    // Lines go on being numbered, so the later ones have draws of their own.
    assert!(rest.len() == 52 && rest != first[..52]);
}

#[test]
fn bad_input_is_named() {
    let desk = Desk::new();
    desk.write("lines.txt", format!("cat\n{}\n", "cat ".repeat(40_000)));
    desk.write("short.txt", "cat\n");
    desk.fails("generate --model @t5 --input lines.txt", &["lines.txt", "line 2", "32768"]);
    desk.write("late.txt", [&b"cat\n".repeat(3000)[..], b"caf\xe9"].concat());
    desk.fails("generate --model @t5 --input late.txt", &["late.txt", "line 3001", "UTF-8"]);
    desk.fails("generate --model @t5 --input absent.txt", &["absent.txt"]);
    desk.fails("generate --model nobody/nothing --input short.txt", &["unknown model", "nobody/nothing"]);
    desk.fails("generate --model @t5 --input short.txt --max-new-tokens 0", &["max_new_tokens"]);
    desk.fails("generate --model @bart --input short.txt --max-new-tokens 600", &["512 new tokens"]);
    desk.fails(
        "generate --model @t5 --input short.txt --num-beams 4 --num-beam-groups 3",
        &["num_beam_groups"],
    );
    desk.fails("generate --model @t5 --input short.txt --top-k 5", &["--do-sample"]);
    desk.fails("generate --model @t5 --input short.txt --set colour=red", &["colour"]);
}

#[test]
#[cfg(feature = "hub")]
fn a_cached_model_works_with_the_hub_out_of_reach() {
    let (desk, commit) = (Desk::new(), "0123456789abcdef0123456789abcdef01234567");
    let snapshot = format!("cache/models--a--b/snapshots/{commit}");
    for folder in [&snapshot, "cache/models--a--b/refs"] {
        std::fs::create_dir_all(desk.path(folder)).unwrap();
    }
    desk.write("cache/models--a--b/refs/main", commit);
    for name in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
        std::fs::copy(fixture("t5").join(name), desk.path(&snapshot).join(name)).unwrap();
    }
    desk.write("lines.txt", "cat\n");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").and_then(|port| port.local_addr()).unwrap();
    let mut command = desk.command("generate --model a/b --input lines.txt");
    command.env_remove("HF_HUB_OFFLINE").env("HF_HUB_CACHE", "cache").env("NO_PROXY", "127.0.0.1");
    let output = command.env("HF_ENDPOINT", format!("http://{closed}")).output().unwrap();
    let want = desk.succeeds(&format!("generate --model {snapshot} --input lines.txt"));
    assert_eq!(String::from_utf8_lossy(&output.stdout), want, "{output:?}");
}
