//! Pictures as `data:` addresses. They are encoded from pixels, so no metadata of a photo reaches the page.

use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::{self, CompressionType, PngEncoder};
use image::imageops::FilterType;
use image::{DynamicImage, RgbImage, RgbaImage};
use serde::Serialize;

use crate::Result;

/// The longest side of a thumbnail, in pixels.
const THUMBNAIL_SIDE: u32 = 640;
const JPEG_QUALITY: u8 = 75;

#[derive(Serialize)]
pub(crate) struct Thumbnail {
    address: String,
    pub width: u32,
    pub height: u32,
}

impl Thumbnail {
    /// `None` for no image, or one with no pixels.
    pub fn new(image: Option<RgbImage>) -> Result<Option<Self>> {
        let Some(image) = image.filter(|image| !image.is_empty()) else { return Ok(None) };
        let mut image = DynamicImage::from(image);
        if image.width().max(image.height()) > THUMBNAIL_SIDE {
            image = image.resize(THUMBNAIL_SIDE, THUMBNAIL_SIDE, FilterType::Triangle);
        }
        let mut bytes = Vec::new();
        image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY))?;
        Ok(Some(Self { address: address("jpeg", &bytes), width: image.width(), height: image.height() }))
    }
}

/// An image pixel for pixel.
pub(crate) fn exact(image: &RgbaImage) -> Result<String> {
    let mut bytes = Vec::new();
    let encoder = PngEncoder::new_with_quality(&mut bytes, CompressionType::Best, png::FilterType::NoFilter);
    image.write_with_encoder(encoder)?;
    Ok(address("png", &bytes))
}

/// It holds no character that HTML gives a meaning, so the templates write it unescaped.
fn address(format: &str, bytes: &[u8]) -> String {
    format!("data:image/{format};base64,{}", BASE64_STANDARD.encode(bytes))
}
