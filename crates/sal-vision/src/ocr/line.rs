//! The recogniser's choices to a line of text and its words.

use sal_data::Word;
use sal_kernels::top_k::Choice;

use super::geometry::{Perspective, Quad, distance};

/// A line of text in an image.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// What it says.
    pub text: String,
    /// The sum of its characters' probabilities over one more than their number, as RapidOCR has it. So a
    /// short line scores less than a long one, and one character at most 0.5.
    pub confidence: f32,
    /// `[x, y]` in pixels, clockwise from the top left of the image as it is shown.
    pub corners: [[f32; 2]; 4],
    /// The text split at white space, with boxes in fractions of the image.
    pub words: Vec<Word>,
}

/// One character that the recogniser read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Symbol<'a> {
    pub text: &'a str,
    pub probability: f32,
    /// Its middle, as a fraction of the way along the line.
    pub place: f64,
}

/// CTC's best path: a run of steps with one class is one character, and class 0 is none. `place` maps a
/// number of steps to the line.
pub(super) fn decode<'a>(
    steps: &[Choice],
    classes: &'a [String],
    place: impl Fn(f64) -> f64,
) -> Vec<Symbol<'a>> {
    let (mut symbols, mut start) = (Vec::new(), 0);
    for run in steps.chunk_by(|a, b| a.token == b.token) {
        let Choice { token, log_prob } = run[0];
        if token != 0 {
            let place = place(start as f64 + run.len() as f64 / 2.0);
            symbols.push(Symbol { text: &classes[token as usize], probability: log_prob.exp(), place });
        }
        start += run.len();
    }
    symbols
}

impl Line {
    /// The text's own top left corner is `corners[start]`, and the image is `[width, height]`.
    pub(super) fn new(symbols: &[Symbol], corners: Quad, start: usize, image: [u32; 2]) -> Self {
        let text = |symbols: &[Symbol]| symbols.iter().map(|symbol| symbol.text).collect::<String>();
        let frame: Quad = std::array::from_fn(|corner| corners[(start + corner) % 4]);
        let perspective = Perspective::new(frame);
        // A word reaches half the line's height past its outer characters' middles, or halfway to the next.
        let reach = distance(frame[0], frame[3]) / distance(frame[0], frame[1]).max(1.0) / 2.0;
        let words: Vec<_> =
            symbols.split(|symbol| symbol.text.trim().is_empty()).filter(|word| !word.is_empty()).collect();
        let between =
            |next: usize| (words[next - 1][words[next - 1].len() - 1].place + words[next][0].place) / 2.0;
        let word = |(index, word): (usize, &&[Symbol])| {
            let from = (word[0].place - reach).max(if index > 0 { between(index) } else { 0.0 });
            let to = (word[word.len() - 1].place + reach).min(if index + 1 < words.len() {
                between(index + 1)
            } else {
                1.0
            });
            let mut bbox = [1f32, 1.0, 0.0, 0.0];
            for point in [(from, 0.0), (to, 0.0), (to, 1.0), (from, 1.0)].map(|(u, v)| perspective.at(u, v)) {
                for at in 0..2 {
                    let fraction = (point[at] / f64::from(image[at])).clamp(0.0, 1.0) as f32;
                    (bbox[at], bbox[at + 2]) = (bbox[at].min(fraction), bbox[at + 2].max(fraction));
                }
            }
            Word { text: text(word), bbox: Some(bbox) }
        };
        let sum: f64 = symbols.iter().map(|symbol| f64::from(symbol.probability)).sum();
        Self {
            text: text(symbols),
            confidence: (sum / (symbols.len() + 1) as f64) as f32,
            corners,
            words: words.iter().enumerate().map(word).collect(),
        }
    }
}
