"""Reading one picture as it looks."""

import io
import struct
import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 64_000_000
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm")
# Pillow goes by content, not by name, and would hand a PostScript file to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def open_picture(content: bytes) -> Image.Image:
    """An upright RGBA or RGB picture. Raises ValueError, with the cause, if it is damaged or too large."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        ImageOps.exif_transpose(picture, in_place=True)
        return as_colour(picture)
    except Image.DecompressionBombError:
        raise ValueError(f"over the limit of {MAX_PIXELS:,} pixels; shrink it") from None
    except Image.UnidentifiedImageError:
        raise ValueError("not a picture") from None
    except (OSError, SyntaxError, EOFError, TypeError, IndexError, struct.error) as error:  # as Pillow's parsers do
        raise ValueError(str(error)) from None


def as_colour(picture: Image.Image) -> Image.Image:
    if picture.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255
        picture = Image.fromarray((np.asarray(picture).clip(0, 65535) / 257).round().astype(np.uint8))
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")


@dataclass(frozen=True)
class ImageFormat:
    """The stored form of a picture: `size`×`size`, squashed to that or cropped at the centre."""

    size: int
    fit: Literal["squash", "crop"] = "squash"
    channels: Literal[1, 3] = 3

    def apply(self, picture: Image.Image) -> np.ndarray:
        """C×H×W uint8. Transparent parts become white."""
        if picture.mode == "RGBA":
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        picture = picture.convert("RGB" if self.channels == 3 else "L")
        square, bilinear = (self.size, self.size), Image.Resampling.BILINEAR
        picture = ImageOps.fit(picture, square, bilinear) if self.fit == "crop" else picture.resize(square, bilinear)
        return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
