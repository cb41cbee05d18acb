"""Makes small image files of every kind, what Pillow reads from each, and what its resizing gives.

python tests/oracle/image_files.py
"""

import hashlib
import io
import json
import random
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

FIXTURES = Path(__file__).resolve().parents[2] / "crates/sal-vision/tests/features/fixtures"
WIDTH, HEIGHT = 21, 18
ORIENTATION = 0x0112


def encode(image: Image.Image, kind: str, orientation: int | None = None, **options: Any) -> bytes:
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][ORIENTATION] = orientation
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def as_ycck(cmyk_jpeg: bytes) -> bytes:
    """Pillow writes no YCCK, but the only difference is the last byte of Adobe's marker."""
    at = cmyk_jpeg.index(b"Adobe") + 11
    return cmyk_jpeg[:at] + b"\x02" + cmyk_jpeg[at + 1 :]


def files() -> dict[str, bytes]:
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    planes = [12 * x, 14 * y, 255 - 6 * x - 7 * y, np.clip(20 * (x + y) - 200, 0, 255)]
    rgba = Image.fromarray(np.stack(planes, -1).astype(np.uint8))
    rgb, cmyk = rgba.convert("RGB"), Image.frombytes("CMYK", rgba.size, rgba.tobytes())
    deep = Image.fromarray((3000 * x + 301 * y).astype(np.uint16))
    palette, jpeg = rgb.quantize(16), encode(rgb, "JPEG")
    tables = jpeg.index(b"\xff\xdb")
    return {
        "plain.jpg": jpeg,
        "progressive.jpg": encode(rgb, "JPEG", progressive=True),
        "restarts.jpg": encode(rgb, "JPEG", subsampling=0, restart_marker_blocks=2),
        "grey.jpg": encode(rgb.convert("L"), "JPEG"),
        "rgb.jpg": encode(rgb, "JPEG", keep_rgb=True),
        "cmyk.jpg": encode(cmyk, "JPEG"),
        "ycck.jpg": as_ycck(encode(cmyk, "JPEG")),
        "two_frames.jpg": encode(rgb, "MPO", save_all=True, append_images=[ImageOps.invert(rgb)]),
        "stray_bytes_in_header.jpg": jpeg[:tables] + bytes(range(1, 9)) + jpeg[tables:],
        "padded_before_end.jpg": jpeg[:-2] + bytes(24) + jpeg[-2:],
        "data_after_end.jpg": jpeg + b"a phone's video",
        **{f"turned_{turn}.jpg": encode(rgb, "JPEG", turn) for turn in range(10)},
        "turned.png": encode(rgb, "PNG", 6),
        "turned.webp": encode(rgb, "WEBP", 8, lossless=True),
        "turned.tiff": encode(rgb, "TIFF", 5),
        "png_named.jpg": encode(rgb, "PNG"),
        "grey.png": encode(rgb.convert("L"), "PNG"),
        "one_bit.png": encode(rgb.convert("1"), "PNG"),
        "sixteen_bit.png": encode(deep, "PNG"),
        "palette.png": encode(palette, "PNG"),
        "palette_alpha.png": encode(rgba.quantize(16), "PNG"),
        "alpha.png": encode(rgba, "PNG"),
        "grey_alpha.png": encode(rgba.convert("LA"), "PNG"),
        "colour_key.png": encode(rgb, "PNG", transparency=(0, 0, 255)),
        "animated.gif": encode(palette, "GIF", transparency=3, save_all=True, append_images=[rgb.quantize(4)]),
        "lossy.webp": encode(rgb, "WEBP"),
        "alpha.webp": encode(rgba, "WEBP", lossless=True),
        "plain.bmp": encode(rgb, "BMP"),
        "palette.bmp": encode(palette, "BMP"),
        "cmyk.tiff": encode(cmyk, "TIFF", compression="tiff_lzw"),
        "sixteen_bit.tiff": encode(deep, "TIFF"),
        "fax.tiff": encode(rgb.convert("1"), "TIFF", compression="group4"),
    }


def upright_on_white(data: bytes) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":
        # Pillow's own conversion clips at 255 instead of scaling.
        image = Image.fromarray((np.array(image) / 257).round().astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def resized(size: tuple[int, int], to: tuple[int, int]) -> str:
    """A digest of noise that the test can make again."""
    at = np.arange(3 * size[0] * size[1], dtype=np.uint32)
    image = Image.frombytes("RGB", size, ((at * at * np.uint32(2_654_435_761)) >> 24).astype(np.uint8).tobytes())
    return hashlib.sha256(image.resize(to, Image.Resampling.BILINEAR).tobytes()).hexdigest()[:16]


def main() -> None:
    folder = FIXTURES / "images"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # Each file's pixels are one square of a strip, in the order of `images.json`.
    cases, side = files(), max(WIDTH, HEIGHT)
    strip, sizes = Image.new("RGB", (side, side * len(cases))), []
    for index, (name, data) in enumerate(cases.items()):
        (folder / name).write_bytes(data)
        image = upright_on_white(data)
        strip.paste(image, (0, index * side))
        sizes.append([name, *image.size])
    strip.save(FIXTURES / "images.png", optimize=True)
    (FIXTURES / "images.json").write_text(json.dumps(sizes) + "\n")

    random.seed(0)
    pairs = [((640, 480), (1066, 800)), ((1, 1), (9, 9)), ((30, 20), (30, 20)), ((30, 20), (30, 7))]
    pairs += [((30, 20), (7, 20)), ((2, 65_535), (224, 224)), ((65_535, 2), (224, 224))]
    # Either side of where Pillow changes the order of its passes.
    pairs += [((30, 44), (20, 24)), ((30, 45), (20, 24))]
    for _ in range(40):
        a, b, c, d = (random.randint(1, 90) for _ in range(4))
        pairs.append(((a, b), (c, d)))
    (FIXTURES / "resized.json").write_text(json.dumps([[*pair, resized(*pair)] for pair in pairs]) + "\n")


if __name__ == "__main__":
    main()
