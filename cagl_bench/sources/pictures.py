"""Reading one picture as it looks."""

import contextlib
import io
import struct
import threading
import warnings
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin

MAX_PIXELS = 64_000_000
MAX_PHOTOGRAPH_PIXELS = 256_000_000
"""Of a JPEG or HEIC file, which above `MAX_PIXELS` is read at a quarter of its width and height."""
SUFFIXES: tuple[str, ...] = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".jpe", ".mpo", ".avif", ".heic", ".heif", ".hif"),
)
# Pillow goes by content, not by name, and would hand a PostScript file to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "HEIF")
DAMAGE = (OSError, SyntaxError, EOFError, TypeError, IndexError, RuntimeError, struct.error)  # as the parsers report it
FULL_BITS = 16
WHITE, BLACK, GREY = 255, 0, 128
FAINT, TOLERATED_LOSS = 48, 0.2
"""Ink within so many levels of its ground does not show, and white stays unless it hides this share of the ink."""
_ORIGINAL = "cagl_bench.16_bit_grey"
_TURNS = dict(zip((2, 4, 8, 3, 6, 5, 7), Image.Transpose, strict=True))  # by EXIF orientation
_ONE_AT_A_TIME = threading.Lock()

pi_heif.register_heif_opener()


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def open_picture(content: bytes) -> Image.Image:
    """An upright RGBA or RGB picture. Raises ValueError, with the cause, if it is damaged or too large."""
    try:
        with contextlib.suppress(Image.DecompressionBombError):
            picture = lazily_opened(io.BytesIO(content))
            if picture.width * picture.height <= MAX_PIXELS:
                return as_colour(upright(picture))
        with _ONE_AT_A_TIME:  # since HEIC and progressive JPEG files are whole in memory for a moment
            return as_colour(_quartered(content))
    except Image.UnidentifiedImageError:
        raise ValueError("not a picture, or of a kind that must be converted") from None
    except DAMAGE as error:
        raise ValueError(str(error)) from None


def _quartered(content: bytes) -> Image.Image:
    """Without `Image.open`, whose limit is below a phone's 200 megapixels, and is shared with the user's program."""
    if content.startswith(b"\xff\xd8"):
        picture = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        if picture.width * picture.height <= MAX_PHOTOGRAPH_PIXELS:
            picture.draft(None, (picture.width // 4, picture.height // 4))
            return upright(picture)
    elif pi_heif.get_file_mimetype(content).startswith("image/hei"):
        photograph = pi_heif.open_heif(content)
        if photograph.size[0] * photograph.size[1] <= MAX_PHOTOGRAPH_PIXELS:
            return Image.fromarray(np.asarray(photograph)[2::4, 2 : photograph.size[0] : 4])
    raise ValueError(
        f"over the limit of {MAX_PIXELS:,} pixels, or {MAX_PHOTOGRAPH_PIXELS:,} for JPEG and HEIC; shrink it"
    )


def upright(picture: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` writes all the EXIF data anew, and fails on tags that cameras mistype."""
    picture.load()  # which turns a TIFF file
    try:
        turn = _TURNS[picture.getexif()[ExifTags.Base.Orientation]]
    except (KeyError, ValueError, *DAMAGE):
        return picture
    turned = picture.transpose(turn)
    turned.info = {name: value for name, value in picture.info.items() if name == "transparency"}
    return turned


def lazily_opened(file: str | BinaryIO) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(file, formats=FORMATS)


def as_colour(picture: Image.Image) -> Image.Image:
    if picture.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255
        return _scaled(np.asarray(picture), FULL_BITS)
    return picture.convert("RGBA" if picture.has_transparency_data else "RGB")


def on_ground(picture: Image.Image) -> Image.Image:
    """In RGB, with its transparent parts filled."""
    if picture.mode != "RGBA":
        return picture
    if picture.getchannel("A").getextrema()[0] != 255:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, (ground_of(picture),) * 3), picture)
    return picture.convert("RGB")


def ground_of(picture: Image.Image) -> int:
    """For an RGBA picture: white if its ink shows on that, and otherwise the ground that hides least."""
    pixels = np.asarray(picture)
    if _loss(pixels, WHITE) < TOLERATED_LOSS:
        return WHITE
    return min((WHITE, BLACK, GREY), key=lambda ground: _loss(pixels, ground))


def _loss(pixels: np.ndarray, ground: int) -> float:
    """The share of the ink that melts into this ground. A filling within an outline does not."""
    from scipy.ndimage import label

    *colours, alpha = np.moveaxis(pixels, 2, 0)
    is_faint = np.logical_and.reduce([(colour > ground - FAINT) & (colour < ground + FAINT) for colour in colours])
    is_clear = alpha < 128
    regions, _ = label(is_faint | is_clear)
    is_lost = is_faint & np.isin(regions, regions[is_clear], kind="table")
    return float(alpha[is_lost].sum() / max(alpha.sum(), 1))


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
        """C×H×W uint8. Transparent parts become white, or black or grey if white would hide a drawing."""
        picture = on_ground(at_depth(picture, self.grey_bits)).convert("RGB" if self.channels == 3 else "L")
        square, bilinear = (self.size, self.size), Image.Resampling.BILINEAR
        picture = ImageOps.fit(picture, square, bilinear) if self.fit == "crop" else picture.resize(square, bilinear)
        return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
