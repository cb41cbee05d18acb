//! TensorBoard's event files: `Event` protocol buffers in TFRecord frames. Only scalars are written.

use crate::Event;

const PREFIX: &str = "events.out.tfevents.";
const SUFFIX: &str = ".sal";

/// TensorBoard reads a folder's files in the order of their names.
pub(super) fn file_name(time: f64) -> String {
    format!("{PREFIX}{time:.6}{SUFFIX}")
}

pub(super) fn is_ours(name: &str) -> bool {
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

/// The format's version, and a session's start, at which a running TensorBoard drops what it had read.
pub(super) fn header(time: f64) -> Vec<u8> {
    let (file_version, session_log, status_start) = (3, 7, [1 << 3, 1]);
    [
        frame(time, 0, &field(file_version, b"brain.Event:2")),
        frame(time, 0, &field(session_log, &status_start)),
    ]
    .concat()
}

pub(super) fn record(event: Event, time: f64) -> Vec<u8> {
    let scalars = match event {
        Event::Step { loss, rate, gradient_norm, tokens_per_second, .. } => vec![
            ("train/loss", loss),
            ("train/learning_rate", rate),
            ("train/gradient_norm", gradient_norm),
            ("train/tokens_per_second", tokens_per_second),
        ],
        Event::Validated { validation, .. } => vec![("validation/score", validation.score)],
        _ => return Vec::new(),
    };
    let (summary, value, tag, simple_value) = (5, 1, 1, 2 << 3 | 5);
    let values = scalars.into_iter().flat_map(|(name, number)| {
        field(
            value,
            &[&field(tag, name.as_bytes())[..], &[simple_value], &(number as f32).to_le_bytes()].concat(),
        )
    });
    frame(time, event.step(), &field(summary, &values.collect::<Vec<_>>()))
}

/// One `Event`, with its length and checksums.
fn frame(time: f64, step: u64, content: &[u8]) -> Vec<u8> {
    let (wall_time_key, step_key) = (1 << 3 | 1, 2 << 3);
    let message = [&[wall_time_key][..], &time.to_le_bytes(), &[step_key], &varint(step), content].concat();
    let masked =
        |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (message.len() as u64).to_le_bytes();
    [&length[..], &masked(&length), &message, &masked(&message)].concat()
}

/// A string or a message, as field `number`.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2][..], &varint(bytes.len() as u64), bytes].concat()
}

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}
