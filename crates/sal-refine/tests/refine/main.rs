//! The crate's behaviour as seen from outside, one module a topic.

mod chat;
mod real;
mod store;
mod text;

use std::error::Error;
use std::fmt::Debug;

fn strings<const N: usize>(texts: [&str; N]) -> [String; N] {
    texts.map(str::to_owned)
}

/// Asserts that `result` is an error whose chain of messages has each of `parts`.
#[track_caller]
fn assert_error(result: sal_refine::Result<impl Debug>, parts: &[&str]) {
    let error = result.unwrap_err();
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    let message = chain.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}
