//! Image files to upright RGB pixels.

use std::io::Cursor;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use sal_data::read_at_most;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::error::Cause;
use crate::{Result, VisionError};

/// The most pixels that an image may have.
pub const MAX_PIXELS: u64 = 200_000_000;
/// The most pixels along either side of an image.
pub const MAX_SIDE: u32 = 65_535;
/// The largest image file.
pub const MAX_IMAGE_BYTES: u64 = 1 << 30;

/// Reads a JPEG, PNG, WebP, TIFF, GIF or BMP file, whatever its name ends in.
///
/// The image is turned as its EXIF says, brought to 8-bit RGB, and laid on white where it is transparent.
/// Colour profiles are not applied. An animation, or a TIFF with several pages, gives its first image.
///
/// # Errors
/// The file is unreadable, not an image, cut off or damaged. Past [`MAX_IMAGE_BYTES`], [`MAX_PIXELS`] or
/// [`MAX_SIDE`] it is refused before any pixel is decoded.
pub fn open_image(path: impl AsRef<Path>) -> Result<RgbImage> {
    let path = path.as_ref();
    let bytes = read_at_most(path, MAX_IMAGE_BYTES)?
        .ok_or_else(|| VisionError::FileTooLarge { path: path.into() })?;
    let (mut image, orientation) = match image::guess_format(&bytes) {
        Ok(ImageFormat::Jpeg) => decode_jpeg(path, &bytes)?,
        Ok(format) if format.reading_enabled() => decode(path, &bytes, format)?,
        _ => return Err(VisionError::NotAnImage { path: path.into() }),
    };
    image.apply_orientation(orientation);
    Ok(on_white(image))
}

fn decode(path: &Path, bytes: &[u8], format: ImageFormat) -> Result<(DynamicImage, Orientation)> {
    let mut limits = Limits::default();
    // Room for the largest image with four 16-bit channels.
    limits.max_alloc = Some(10 * MAX_PIXELS);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(|error| undecodable(path, error))?;
    check_size(path, decoder.dimensions())?;
    let orientation = decoder.orientation().map_err(|error| undecodable(path, error))?;
    Ok((DynamicImage::from_decoder(decoder).map_err(|error| undecodable(path, error))?, orientation))
}

/// The `image` crate runs this same decoder leniently, and so makes up what a cut-off photo lacks.
fn decode_jpeg(path: &Path, bytes: &[u8]) -> Result<(DynamicImage, Orientation)> {
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    // Stray bytes between the headers do no harm, so only the pixels are read strictly.
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    decoder.decode_headers().map_err(|error| undecodable(path, error))?;
    let (width, height) = decoder.info().map_or((0, 0), |info| (info.width.into(), info.height.into()));
    check_size(path, (width, height))?;
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));

    decoder.set_options(options.set_strict_mode(true));
    let pixels = decoder.decode().map_err(|error| undecodable(path, error))?;
    let image = RgbImage::from_raw(width, height, pixels)
        .ok_or_else(|| undecodable(path, "it has fewer pixels than its header says"))?;
    Ok((image.into(), orientation.unwrap_or(Orientation::NoTransforms)))
}

fn undecodable(path: &Path, cause: impl Into<Cause>) -> VisionError {
    VisionError::Decode { path: path.into(), source: cause.into() }
}

fn check_size(path: &Path, (width, height): (u32, u32)) -> Result<()> {
    let pixels = u64::from(width) * u64::from(height);
    if !(1..=MAX_PIXELS).contains(&pixels) || width.max(height) > MAX_SIDE {
        return Err(VisionError::ImageSize { path: path.into(), width, height });
    }
    Ok(())
}

fn on_white(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    let mut flat = RgbImage::new(image.width(), image.height());
    for (to, from) in flat.pixels_mut().zip(image.pixels()) {
        let [red, green, blue, alpha] = from.0.map(u32::from);
        to.0 = [red, green, blue].map(|colour| ((colour * alpha + 255 * (255 - alpha) + 127) / 255) as u8);
    }
    flat
}
