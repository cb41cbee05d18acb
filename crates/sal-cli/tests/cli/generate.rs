use crate::{Desk, fixture};

#[test]
fn one_line_comes_out_for_each_that_goes_in() {
    let expected: serde_json::Value = sal_data::read_json(fixture("t5/expected.json")).unwrap();
    let list = |key: &str| {
        expected[key].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect::<Vec<_>>()
    };
    let desk = Desk::new();
    desk.write("lines.txt", format!("\u{feff}{}\r\n\r\n", list("lines").join("\r\n")));
    let output = desk.succeeds("generate --model @t5 --input lines.txt --max-new-tokens 30");
    let output: Vec<&str> = output.lines().collect();
    assert_eq!(output.len(), list("lines").len() + 1);
    assert_eq!(output[..output.len() - 1], list("greedy"));

    desk.write("empty.txt", "");
    assert_eq!(desk.succeeds("generate --model @t5 --input empty.txt"), "");
}

#[test]
fn bad_input_is_named() {
    let desk = Desk::new();
    desk.write("lines.txt", format!("cat\n{}\n", "cat ".repeat(40_000)));
    desk.write("short.txt", "cat\n");
    desk.fails("generate --model @t5 --input lines.txt", &["lines.txt", "line 2", "32768"]);
    desk.fails("generate --model @t5 --input absent.txt", &["absent.txt"]);
    desk.fails("generate --model nobody/nothing --input short.txt", &["unknown model", "nobody/nothing"]);
    desk.fails("generate --model @t5 --input short.txt --max-new-tokens 0", &["not 0"]);
    desk.fails("generate --model @t5 --input short.txt --set colour=red", &["colour"]);
}
