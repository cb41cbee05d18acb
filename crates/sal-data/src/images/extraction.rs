//! The folder that `sal extract` writes.
//!
//! ```text
//! extraction.json            the format's version and the extractors
//! images/NAME.json           an image's id, size, words and objects, and the shapes of its matrices
//! images/NAME.ocr.npy        and NAME.objects.npy, NAME.patches.npy: float32 [rows, width]
//! ```
//!
//! An image's JSON file is written last, so the image is there whole or not at all.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::boxes::{Checked, Size};
use crate::io::json::write_json;
use crate::io::{is_draft, walk};
use crate::names::Names;
use crate::python::npy;
use crate::{DataError, Features, Id, Matrix, Result, Visual, Word, read_json, write_atomic};

const FORMAT: u32 = 1;
pub(super) const MANIFEST: &str = "extraction.json";
const LOCK: &str = ".lock";
const IMAGES: &str = "images";
/// The matrices of an image, in the order of every array here.
const KINDS: [&str; 3] = ["ocr", "objects", "patches"];

/// The names of the models that an [`Extraction`] is made with.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extractors {
    /// What reads the words.
    pub ocr: String,
    /// What finds objects, and gives words and objects their features.
    pub regions: Option<String>,
    /// What gives the image's patches their features.
    pub patches: Option<String>,
}

impl Extractors {
    fn by_kind(&self) -> [Option<&str>; 3] {
        [self.regions.as_deref(), self.regions.as_deref(), self.patches.as_deref()]
    }

    fn describe(&self) -> String {
        let [regions, patches] = [&self.regions, &self.patches].map(|name| name.as_deref().unwrap_or("none"));
        format!("OCR {}, regions {regions}, patches {patches}", self.ocr)
    }
}

/// All that was found in one image.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Extracted {
    /// The upright image's width in pixels.
    pub width: u32,
    /// Its height.
    pub height: u32,
    /// The OCR words.
    pub words: Vec<Word>,
    /// The objects.
    pub objects: Vec<Word>,
    /// A row for each word, if and only if there is an extractor of regions.
    pub ocr_features: Option<Matrix>,
    /// A row for each object, likewise.
    pub object_features: Option<Matrix>,
    /// A row for each patch, if and only if there is an extractor of patches.
    pub patches: Option<Matrix>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    extractors: Extractors,
}

fn read_manifest(dir: &Path) -> Result<Extractors> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let path = dir.join(MANIFEST);
    match read_json::<Versioned>(&path)?.format {
        FORMAT => Ok(read_json::<Manifest>(&path)?.extractors),
        format => {
            Err(DataError::format(&path, format!("it has format {format}, and this version reads {FORMAT}")))
        }
    }
}

/// An image's JSON file.
#[derive(Serialize, Deserialize)]
struct Summary {
    image_id: Id,
    width: u32,
    height: u32,
    words: Vec<Mark>,
    objects: Vec<Mark>,
    shapes: [Option<(usize, usize)>; 3],
}

#[derive(Serialize, Deserialize)]
struct Mark {
    text: String,
    bbox: Option<[f32; 4]>,
}

impl Summary {
    fn check(&self, extractors: &Extractors) -> Checked<()> {
        if self.width == 0 || self.height == 0 {
            return Err("has no pixels".into());
        }
        let valid =
            |[x1, y1, x2, y2]: [f32; 4]| [0.0, x1, x2, 1.0].is_sorted() && [0.0, y1, y2, 1.0].is_sorted();
        if let Some(bbox) =
            self.words.iter().chain(&self.objects).find_map(|mark| mark.bbox.filter(|&b| !valid(b)))
        {
            return Err(format!("has the box {bbox:?}, which is not two ordered corners in fractions"));
        }
        let counts = [Some(self.words.len()), Some(self.objects.len()), None];
        for (((kind, extractor), shape), count) in
            KINDS.iter().zip(extractors.by_kind()).zip(self.shapes).zip(counts)
        {
            match (extractor, shape, count) {
                (Some(extractor), None, _) => {
                    return Err(format!("lacks its {kind} features from {extractor}"));
                }
                (None, Some(_), _) => {
                    return Err(format!("has {kind} features, but the folder has no extractor for them"));
                }
                (_, Some((rows, _)), Some(count)) if rows != count => {
                    return Err(format!("has {rows} rows of {kind} features, not {count}"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// An image's file. Its name is a readable part of the id and a hash of all of it, so any id is safe, and
/// ids that differ only in case stay apart on every file system.
fn file(dir: &Path, image: &Id, extension: &str) -> PathBuf {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let readable: String = image.as_str().chars().map(safe).collect();
    let hash: String =
        Sha256::digest(image.as_str())[..12].iter().map(|byte| format!("{byte:02x}")).collect();
    dir.join(IMAGES).join(format!("{}-{hash}.{extension}", &readable[readable.len().saturating_sub(64)..]))
}

/// A folder that takes what is found in images, one image at a time, and is read through
/// [`Sources::extracted`](crate::Sources::extracted). After an interruption, open it again and go on.
///
/// ```
/// use sal_data::{Extracted, Extraction, Extractors};
///
/// let dir = tempfile::tempdir()?;
/// let extraction = Extraction::open(&dir, &Extractors { ocr: "mine".into(), regions: None, patches: None })?;
/// let image = "signs/stop.jpg".into();
/// if !extraction.has(&image) {
///     extraction.write(&image, &Extracted { width: 640, height: 480, ..Extracted::default() })?;
/// }
/// assert!(extraction.has(&image));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Extraction {
    dir: PathBuf,
    extractors: Extractors,
    /// The system releases the lock when this is closed, however the process ends.
    _lock: File,
}

impl Extraction {
    /// Makes the folder, or opens one that the same extractors began, and locks it against other writers.
    ///
    /// # Errors
    /// The folder holds other files, was made by other extractors or in another format, or is in use.
    pub fn open(dir: impl AsRef<Path>, extractors: &Extractors) -> Result<Self> {
        let dir = dir.as_ref();
        let failed = |source| DataError::Write { path: dir.into(), source };
        fs::create_dir_all(dir).map_err(failed)?;
        let manifest = dir.join(MANIFEST);
        let ours = |name: &str| [LOCK, ".DS_Store"].contains(&name) || is_draft(name);
        if !names(dir).map_err(failed)?.iter().all(|name| ours(name)) {
            if !manifest.exists() {
                return Err(DataError::format(dir, "the folder is not empty, and is not an extraction"));
            }
            read_manifest(dir)?;
        }

        let lock = File::options().append(true).create(true).open(dir.join(LOCK)).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(DataError::Busy { path: dir.into() }),
            Err(TryLockError::Error(source)) => return Err(failed(source)),
        }
        if !manifest.exists() {
            write_json(&manifest, &Manifest { format: FORMAT, extractors: extractors.clone() })?;
        }
        let earlier = read_manifest(dir)?;
        if earlier != *extractors {
            let (earlier, now) = (earlier.describe(), extractors.describe());
            return Err(DataError::format(
                dir,
                format!("it was made with {earlier}; use another folder for {now}"),
            ));
        }

        let images = dir.join(IMAGES);
        fs::create_dir_all(&images).map_err(failed)?;
        for draft in names(&images).map_err(failed)?.iter().filter(|name| is_draft(name)) {
            fs::remove_file(images.join(draft)).map_err(failed)?;
        }
        Ok(Self { dir: dir.into(), extractors: earlier, _lock: lock })
    }

    /// Whether the image was written, under exactly this id.
    pub fn has(&self, image: &Id) -> bool {
        file(&self.dir, image, "json").is_file()
    }

    /// Saves an image whole, or not at all. Threads may write different images at once.
    ///
    /// # Errors
    /// A file cannot be written; or the matrices do not fit the extractors, the words or the objects, or
    /// are not finite; or a box is not in fractions.
    pub fn write(&self, image: &Id, found: &Extracted) -> Result<()> {
        let marks = |words: &[Word]| {
            words.iter().map(|word| Mark { text: word.text.clone(), bbox: word.bbox }).collect()
        };
        let matrices = [&found.ocr_features, &found.object_features, &found.patches].map(Option::as_ref);
        let summary = Summary {
            image_id: image.clone(),
            width: found.width,
            height: found.height,
            words: marks(&found.words),
            objects: marks(&found.objects),
            shapes: matrices.map(|matrix| matrix.map(|matrix| (matrix.rows, matrix.width))),
        };
        let checked = match image.as_str().trim() {
            "" => Err("has a blank id".into()),
            _ => summary
                .check(&self.extractors)
                .and(matrices.into_iter().flatten().try_for_each(Matrix::check)),
        };
        checked.map_err(|problem| DataError::image(&self.dir, image, problem))?;

        // An earlier summary must not outlive its matrices.
        let path = file(&self.dir, image, "json");
        if let Err(source) = fs::remove_file(&path)
            && source.kind() != ErrorKind::NotFound
        {
            return Err(DataError::Write { path, source });
        }
        for (kind, matrix) in KINDS.iter().zip(matrices) {
            let Some(Matrix { rows, width, values }) = matrix else { continue };
            write_atomic(file(&self.dir, image, &format!("{kind}.npy")), |out| {
                npy::write(out, *rows, *width, values)
            })?;
        }
        write_json(&path, &summary)
    }
}

fn names(dir: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// An image as it is read back.
#[derive(Debug)]
pub(super) struct Saved {
    pub size: Size,
    pub words: Arc<[Word]>,
    pub objects: Arc<[Word]>,
    pub visual: Visual,
}

/// Adds the images of an extraction to `images`. Returns whether they have features.
pub(super) fn read(dir: &Path, images: &mut Names<Saved>) -> Result<bool> {
    if dir.is_dir() && !dir.join(MANIFEST).exists() {
        return Err(DataError::format(dir, format!("the folder is not an extraction: it has no {MANIFEST}")));
    }
    let extractors = read_manifest(dir)?;
    let by_kind = extractors.by_kind().map(|name| name.map(Arc::<str>::from));
    let saved = |(_, path): walk::Listed| {
        let summary: Summary = read_json(&path)?;
        summary.check(&extractors).map_err(|problem| DataError::image(&path, &summary.image_id, problem))?;
        let [ocr, objects, patches] = std::array::from_fn(|kind| {
            let place = path.with_extension(format!("{}.npy", KINDS[kind])).as_path().into();
            Some(Features::on_disk(place, summary.shapes[kind]?, by_kind[kind].clone()?))
        });
        let words =
            |marks: Vec<Mark>| marks.into_iter().map(|Mark { text, bbox }| Word { text, bbox }).collect();
        let saved = Saved {
            size: [summary.width, summary.height].map(f64::from),
            words: words(summary.words),
            objects: words(summary.objects),
            visual: Visual { ocr, objects, patches },
        };
        Ok((summary.image_id, path, saved))
    };
    let found: Vec<Result<_>> =
        walk::files(&dir.join(IMAGES), &["json"])?.into_par_iter().map(saved).collect();
    if found.is_empty() {
        return Err(DataError::Empty { path: dir.into(), what: "images" });
    }
    for image in found {
        let (id, path, saved) = image?;
        images.insert(id.into(), path.into(), saved);
    }
    Ok(by_kind.iter().any(Option::is_some))
}
