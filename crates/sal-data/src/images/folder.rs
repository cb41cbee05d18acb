//! A folder of image files.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use image::metadata::Orientation;
use image::{ImageDecoder, ImageReader};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::error::Cause;
use crate::io::walk;
use crate::names::{IMAGE_EXTENSIONS, Names};
use crate::{DataError, Id, Result};

/// The JPEG, PNG, BMP, GIF, TIFF and WebP files in a folder, at any depth.
///
/// An image's id is its path from the folder, with its extension and with `/` between the parts. Hidden
/// files and folders are left out. Links are followed, but no folder is entered twice.
#[derive(Debug)]
pub struct ImageFolder {
    pub(super) files: Names<Id>,
}

impl ImageFolder {
    /// Lists the images, and opens none.
    ///
    /// # Errors
    /// A folder cannot be read, there are no images, or an image's name is not valid Unicode.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let mut files = Names::default();
        for (name, path) in walk::files(dir.as_ref(), &IMAGE_EXTENSIONS)? {
            files.insert(name.clone(), path.into(), name.into());
        }
        if files.is_empty() {
            return Err(DataError::Empty { path: dir.as_ref().into(), what: "images" });
        }
        Ok(Self { files })
    }

    /// Each image's id and file, sorted by id.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Id, &Path)> {
        self.files.entries().iter().map(|entry| (&entry.value, &*entry.file))
    }

    /// The file of an image, which may be named without its extension or its folders, or with more folders.
    ///
    /// # Errors
    /// Two files fit, or the one that fits was already found for another image.
    pub fn find(&self, image: &Id) -> Result<Option<&Path>> {
        Ok(self.files.find([image.as_str()])?.map(|entry| &*entry.file))
    }
}

/// The width and height of an image once it is turned as its EXIF data says, from its header alone.
pub(super) fn upright_size(path: &Path) -> Result<(u32, u32)> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};

    match header(path).map_err(|source| DataError::ImageSize { path: path.into(), source })? {
        ((0, _) | (_, 0), _) => Err(DataError::format(path, "the image has no pixels")),
        ((width, height), Some(Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH)) => Ok((height, width)),
        (size, _) => Ok(size),
    }
}

fn header(path: &Path) -> std::result::Result<((u32, u32), Option<Orientation>), Cause> {
    let mut file = BufReader::new(File::open(path)?);
    if !file.fill_buf()?.starts_with(&[0xff, 0xd8]) {
        let mut decoder = ImageReader::new(file).with_guessed_format()?.into_decoder()?;
        return Ok((decoder.dimensions(), Some(decoder.orientation()?)));
    }
    // `image` decodes JPEG with this library too, but reads the whole file first.
    let options = DecoderOptions::default().set_strict_mode(false);
    let mut decoder =
        JpegDecoder::new_with_options(file, options.set_max_width(1 << 16).set_max_height(1 << 16));
    decoder.decode_headers()?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    Ok(((width as u32, height as u32), decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif))))
}
