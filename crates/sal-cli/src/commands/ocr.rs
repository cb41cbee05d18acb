//! `sal ocr` and `sal caption ocr`.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use sal_cli::Progress;
use sal_data::{FigureImages, ImageFolder, ModelFiles};
use sal_vision::{Line, OcrSettings, Reader, open_image};
use serde::Serialize;

use super::Common;

/// Results come out in groups of this many images a thread. Threads idle a little at the end of each.
const IMAGES_PER_THREAD: usize = 32;

#[derive(clap::Args)]
struct Model {
    /// PP-OCRv3's ONNX files, by folder or Hugging Face id.
    #[arg(long, value_name = "DIR_OR_ID")]
    model: String,
}

#[derive(clap::Args)]
pub struct Ocr {
    #[command(flatten)]
    model: Model,
    /// Image files, or folders to search. Unless it is one file, each line follows its path and a tab.
    #[arg(required = true)]
    images: Vec<PathBuf>,
    /// Print one JSON object a line, for each image: its lines, their words, and the boxes of both.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Figures {
    #[command(flatten)]
    model: Model,
    /// Figures in the SciCap challenge's format.
    #[arg(long, value_name = "F.json")]
    figures: PathBuf,
    /// The folder that each `file_name` is in.
    #[arg(long, value_name = "DIR")]
    images: PathBuf,
    /// The file to write: a copy of F.json with each image's `ocr` replaced.
    #[arg(long, value_name = "OUT.json")]
    out: PathBuf,
}

struct Page {
    size: (u32, u32),
    lines: Vec<Line>,
}

/// Each image needs the memory that the last one freed, so the allocator keeps it for a minute.
pub(super) fn keep_freed_memory() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 60_000);
}

impl Model {
    fn load(&self, common: &Common) -> Result<Reader> {
        let settings = common.overrides.apply(OcrSettings::default())?;
        settings.check()?;
        keep_freed_memory();
        Ok(Reader::load(&ModelFiles::open(&self.model)?, settings)?)
    }
}

/// Reads images side by side, and yields them in order.
fn pages<'a>(reader: &'a Reader, paths: &'a [PathBuf]) -> impl Iterator<Item = Result<Page>> + 'a {
    let read = move |path: &PathBuf| {
        let image = open_image(path)?;
        let lines = reader.read(&image).with_context(|| path.display().to_string())?;
        Ok(Page { size: image.dimensions(), lines })
    };
    let groups = paths.chunks(IMAGES_PER_THREAD * rayon::current_num_threads());
    groups.flat_map(move |group| group.par_iter().with_max_len(1).map(read).collect::<Vec<_>>())
}

impl Ocr {
    pub fn run(self, common: &Common) -> Result<()> {
        let mut paths = Vec::new();
        for path in &self.images {
            if path.is_dir() {
                paths.extend(ImageFolder::open(path)?.iter().map(|(_, path)| path.to_owned()));
            } else {
                paths.push(path.clone());
            }
        }
        let (reader, alone) = (self.model.load(common)?, paths.len() == 1 && paths == self.images);
        let (mut out, mut failed) = (stdout().lock(), 0);
        for (path, page) in paths.iter().zip(pages(&reader, &paths)) {
            match page {
                Ok(page) if self.json => writeln!(out, "{}", page.json(path)?)?,
                Ok(page) => {
                    let prefix = if alone { String::new() } else { format!("{}\t", path.display()) };
                    page.lines.iter().try_for_each(|line| writeln!(out, "{prefix}{}", line.text))?;
                }
                Err(error) if alone => return Err(error),
                // One damaged photo does not cost the rest.
                Err(error) => {
                    eprintln!("error: {error:#}");
                    failed += 1;
                }
            }
        }
        ensure!(failed == 0, "{failed} of {} images could not be read", paths.len());
        Ok(())
    }
}

impl Page {
    fn json(&self, path: &Path) -> Result<String> {
        #[derive(Serialize)]
        struct Image<'a> {
            image: String,
            width: u32,
            height: u32,
            lines: Vec<Row<'a>>,
        }
        #[derive(Serialize)]
        struct Row<'a> {
            text: &'a str,
            confidence: f32,
            corners: [[f32; 2]; 4],
            words: Vec<Word<'a>>,
        }
        #[derive(Serialize)]
        struct Word<'a> {
            text: &'a str,
            bbox: Option<[f32; 4]>,
        }
        let lines = self.lines.iter().map(|line| Row {
            text: &line.text,
            confidence: line.confidence,
            corners: line.corners,
            words: line.words.iter().map(|word| Word { text: &word.text, bbox: word.bbox }).collect(),
        });
        let (image, (width, height)) = (path.display().to_string(), self.size);
        Ok(serde_json::to_string(&Image { image, width, height, lines: lines.collect() })?)
    }
}

impl Figures {
    pub fn run(self, common: &Common) -> Result<()> {
        let figures = FigureImages::open(&self.figures, &self.images)?;
        super::check_output(&self.out, figures.paths().iter().chain([&self.figures]))?;
        let reader = self.model.load(common)?;
        let mut progress = Progress::new("ocr", figures.paths().len() as u64);
        let texts = pages(&reader, figures.paths()).map(|page| {
            progress.advance(1);
            Ok(page?.lines.into_iter().map(|line| line.text).collect())
        });
        Ok(figures.write(&self.out, &texts.collect::<Result<Vec<_>>>()?)?)
    }
}
