//! A figures file's images, and the same file with their OCR replaced.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::figures::{Image, unless_blank};
use crate::id::check_ids;
use crate::io::json::parse;
use crate::model::stays_inside;
use crate::{DataError, Result, Subject, read_text, write_atomic};

/// A figures file whose OCR is to be replaced, and the file of each entry of its `images`.
#[derive(Debug)]
pub struct FigureImages {
    text: String,
    /// Where each `ocr` value lies in the text. For an entry with none, the empty place after its `{`.
    places: Vec<Range<usize>>,
    paths: Vec<PathBuf>,
}

impl FigureImages {
    /// Reads the figures at `path`, and finds each `file_name` in `dir`.
    ///
    /// # Errors
    /// The file is malformed or has no `images`; or a `file_name` is missing, is absolute, has `..` in it,
    /// or names no file.
    pub fn open(path: impl AsRef<Path>, dir: impl AsRef<Path>) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with `images`")]
        struct Listing<T> {
            images: Vec<T>,
        }
        #[derive(Deserialize)]
        struct Earlier<'a> {
            #[serde(borrow, default, deserialize_with = "even_if_null")]
            ocr: Option<&'a RawValue>,
        }
        fn even_if_null<'de, D: Deserializer<'de>>(
            from: D,
        ) -> std::result::Result<Option<&'de RawValue>, D::Error> {
            Deserialize::deserialize(from).map(Some)
        }
        let (path, dir) = (path.as_ref(), dir.as_ref());
        let text = read_text(path)?;
        let images = parse::<Listing<Image>>(path, &text)?.images;
        check_ids(path, "figures", Subject::Image, images.iter().map(|image| &image.id))?;

        let (mut places, mut paths) = (Vec::new(), Vec::new());
        for (image, entry) in images.into_iter().zip(parse::<Listing<&RawValue>>(path, &text)?.images) {
            let record = format!("image {}", image.id);
            let refuse = |problem| DataError::Record { path: path.into(), record: record.clone(), problem };
            if !entry.get().starts_with('{') {
                return Err(refuse("is not an object".into()));
            }
            let name = unless_blank(image.file_name).ok_or_else(|| refuse("has no `file_name`".into()))?;
            if !stays_inside(name.trim_start_matches("./")) {
                return Err(refuse(format!(
                    "has the `file_name` {name:?}, which leads outside {}",
                    dir.display()
                )));
            }
            if !dir.join(&name).is_file() {
                return Err(refuse(format!(
                    "has the `file_name` {name:?}, which is no file in {}",
                    dir.display()
                )));
            }
            paths.push(dir.join(name));
            let value = parse::<Earlier>(path, entry.get())?.ocr.map_or(&entry.get()[1..1], RawValue::get);
            let start = value.as_ptr().addr() - text.as_ptr().addr();
            places.push(start..start + value.len());
        }
        Ok(Self { text, places, paths })
    }

    /// In the order of `images`.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Saves the file with one list of `ocr` for each of [`paths`](Self::paths), and all other text as it was.
    pub fn write(&self, path: impl AsRef<Path>, ocr: &[Vec<String>]) -> Result<()> {
        write_atomic(path, |out| {
            if ocr.len() != self.places.len() {
                let problem = format!("{} lists of OCR for {} images", ocr.len(), self.places.len());
                return Err(std::io::Error::other(problem));
            }
            let mut done = 0;
            for (place, lines) in self.places.iter().zip(ocr) {
                let (before, after) = if place.is_empty() { ("\"ocr\":", ",") } else { ("", "") };
                write!(
                    out,
                    "{}{before}{}{after}",
                    &self.text[done..place.start],
                    serde_json::to_string(lines)?
                )?;
                done = place.end;
            }
            out.write_all(&self.text.as_bytes()[done..])
        })
    }
}
