"""Reading one picture as it looks."""

import io
import struct
import warnings
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

import numpy as np
import pi_heif
from PIL import Image, ImageOps

MAX_PIXELS = 64_000_000
SUFFIXES: tuple[str, ...] = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".jpe", ".mpo", ".avif", ".heic", ".heif", ".hif"),
)
# Pillow goes by content, not by name, and would hand a PostScript file to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "HEIF")
DAMAGE = (OSError, SyntaxError, EOFError, TypeError, IndexError, RuntimeError, struct.error)  # as the parsers report it
FULL_BITS = 16
_ORIGINAL = "cagl_bench.16_bit_grey"

pi_heif.register_heif_opener()


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def open_picture(content: bytes) -> Image.Image:
    """An upright RGBA or RGB picture. Raises ValueError, with the cause, if it is damaged or too large."""
    try:
        picture = lazily_opened(io.BytesIO(content))
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        ImageOps.exif_transpose(picture, in_place=True)
        return as_colour(picture)
    except Image.DecompressionBombError:
        raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except Image.UnidentifiedImageError:
        raise ValueError("not a picture, or of a kind that must be converted") from None
    except DAMAGE as error:
        raise ValueError(str(error)) from None


def lazily_opened(file: str | BinaryIO) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file, formats=FORMATS)


def as_colour(picture: Image.Image) -> Image.Image:
    if picture.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255
        return _scaled(np.asarray(picture), FULL_BITS)
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")


def on_white(picture: Image.Image) -> Image.Image:
    if picture.mode != "RGBA":
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)


def at_depth(picture: Image.Image, grey_bits: int) -> Image.Image:
    """A picture as `open_picture` gave it, scaled anew if its file was 16-bit grey that uses only so many bits."""
    if grey_bits == FULL_BITS or _ORIGINAL not in picture.info:
        return picture
    return _scaled(picture.info[_ORIGINAL], grey_bits)


def deep_peak(picture: Image.Image) -> int:
    """The brightest pixel of a picture that `open_picture` gave, if its file was 16-bit grey, and else 0."""
    return int(picture.info[_ORIGINAL].max()) if _ORIGINAL in picture.info else 0


def _scaled(grey: np.ndarray, bits: int) -> Image.Image:
    white = 2**bits - 1
    picture = Image.fromarray((grey.clip(0, white) / (white / 255)).round().astype(np.uint8)).convert("RGB")
    picture.info[_ORIGINAL] = grey
    return picture


@dataclass(frozen=True)
class ImageFormat:
    """The stored form of a picture: `size`×`size`, squashed to that or cropped at the centre."""

    size: int
    fit: Literal["squash", "crop"] = "squash"
    channels: Literal[1, 3] = 3
    grey_bits: int = field(default=FULL_BITS, kw_only=True)
    """The bits that span black to white in a 16-bit grey picture."""

    def apply(self, picture: Image.Image) -> np.ndarray:
        """C×H×W uint8. Transparent parts become white."""
        picture = on_white(at_depth(picture, self.grey_bits)).convert("RGB" if self.channels == 3 else "L")
        square, bilinear = (self.size, self.size), Image.Resampling.BILINEAR
        picture = ImageOps.fit(picture, square, bilinear) if self.fit == "crop" else picture.resize(square, bilinear)
        return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
