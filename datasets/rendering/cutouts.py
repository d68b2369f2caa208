"""Separating an object from the background of its picture, and drawing a font's characters."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cagl_bench import ImageFormat, UserError
from cagl_bench.sources.decode import read_picture
from cagl_bench.sources.files import SourceFile

MIN_CONTRAST = 0.08
BICUBIC, BILINEAR = Image.Resampling.BICUBIC, Image.Resampling.BILINEAR


def read_object(file: SourceFile, name: str) -> Image.Image:
    try:
        picture = read_picture(file)
    except ValueError as error:
        raise UserError(f"the picture of class '{name}', {file}, cannot be read ({error}); replace it") from None
    picture.thumbnail((256, 256))
    if not ink_of(picture).any():
        raise UserError(f"the picture of class '{name}', {file}, is blank; draw the object on it")
    return picture


def draw_character(character: str, font_file: Path) -> Image.Image:
    """White on black."""
    from matplotlib.ft2font import FT2Font

    try:
        font, present = ImageFont.truetype(str(font_file), 80), FT2Font(str(font_file)).get_char_index(ord(character))
    except (OSError, RuntimeError):
        raise UserError(f"cannot read the font {font_file}; give a TrueType or OpenType file") from None
    picture = Image.new("RGB", (200, 200))
    ImageDraw.Draw(picture).text((100, 100), character, font=font, fill="white", anchor="mm")
    if not present or not picture.getbbox():
        fault = "draws nothing for" if present else "lacks"
        raise UserError(f"the font {font_file} {fault} the character '{character}'; choose another font")
    return picture


def alpha_of(picture: Image.Image) -> np.ndarray | None:
    """None if the picture has no transparent part."""
    alpha = np.asarray(picture.getchannel("A")) / 255 if picture.mode == "RGBA" else None
    return alpha if alpha is not None and alpha.min() < 0.5 else None


def _departure(picture: Image.Image) -> np.ndarray:
    """How far each pixel is from the colour of the picture's border."""
    colours = np.asarray(picture.convert("RGB")) / 255
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    return np.abs(colours - np.median(border, axis=0)).max(axis=2)


def ink_of(picture: Image.Image) -> np.ndarray:
    """H×W, from 0 on the background to 1 on the strongest stroke, whether that is darker or lighter."""
    ink = _departure(picture) if (alpha := alpha_of(picture)) is None else alpha
    return (ink / ink.max() if ink.max() >= MIN_CONTRAST else 0 * ink).astype(np.float32)


def fitted(ink: np.ndarray, extent: int, size: int) -> np.ndarray:
    """size×size, with the ink's bounding box centred and its longer side `extent` pixels long."""
    rows, columns = np.nonzero(ink > 0.25)
    centre = ((rows.min() + rows.max() + 1) / 2, (columns.min() + columns.max() + 1) / 2)
    return _window(ink, centre, (max(np.ptp(rows), np.ptp(columns)) + 1) * size / extent, size, BICUBIC)


def _window(ink: np.ndarray, centre: tuple[float, float], side: float, size: int, resample: int) -> np.ndarray:
    margin = int(side) + 1
    top, left = (value + margin - side / 2 for value in centre)
    padded = Image.fromarray(np.pad(ink.astype(np.float32), margin))
    return np.asarray(padded.resize((size, size), resample, box=(left, top, left + side, top + side))).clip(0, 1)


def as_bytes(values: np.ndarray) -> np.ndarray:
    return (values * 255).round().astype(np.uint8)


def cut_out(picture: Image.Image, *, rim: int = 0) -> np.ndarray:
    """4×H×W: colours times mask, and the mask, which holds all that the background cannot reach from outside.

    `rim` adds a white edge of that many hundredths of the object's size, as road signs have.
    """
    from scipy import ndimage

    colours, mask = np.asarray(picture.convert("RGB")) / 255, alpha_of(picture)
    if mask is None:
        mask = _outline(picture)
    rows, columns = np.nonzero(mask > 0.25 * mask.max())
    box = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    extent = max(mask[box].shape)
    layers = np.dstack([colours * mask[..., None], mask])[box]
    margin = round(0.08 * extent)
    layers = np.pad(layers, [(margin, margin), (margin, margin), (0, 0)])
    if rim:
        edge = ndimage.distance_transform_edt(layers[..., 3] < 0.5) <= rim * extent / 100
        layers = layers + (edge * (1 - layers[..., 3]))[..., None]
    return layers.transpose(2, 0, 1).astype(np.float32)


def _outline(picture: Image.Image) -> np.ndarray:
    from scipy import ndimage

    # The corners, not the whole border: a tightly cropped object touches its frame.
    colours = np.asarray(picture.convert("RGB")) / 255
    departure = np.abs(colours - np.median(colours[[0, 0, -1, -1], [0, -1, 0, -1]], axis=0)).max(axis=2)
    return ndimage.binary_fill_holes(departure > 0.45 * departure.max()).astype(float)


@dataclass(frozen=True)
class InkFormat(ImageFormat):
    """A drawing as MNIST would store it: white on black, of a fixed size, and centred on its mass."""

    extent: int = 18
    min_stroke: float = 0.09
    """Thinner strokes are widened to this fraction of the drawing's size, so that shrinking does not fade them."""

    def apply(self, picture: Image.Image) -> np.ndarray:
        from scipy import ndimage

        scale = 105 / max(picture.size)
        ink = ink_of(picture.resize([max(1, round(side * scale)) for side in picture.size], BILINEAR)) > 0.45
        if not ink.any():
            return np.zeros((1, self.size, self.size), np.uint8)
        ink = np.pad(ink, 8)
        points = np.argwhere(ink)
        extent = np.ptp(points, axis=0).max() + 1
        half_stroke = 2 * np.mean(ndimage.distance_transform_edt(ink)[ink]) - 1
        ink = ndimage.distance_transform_edt(~ink) <= max(0, self.min_stroke * extent / 2 - half_stroke)
        row, column = points.mean(axis=0) + 0.5
        return as_bytes(_window(ink, (row, column), extent * self.size / self.extent, self.size, BILINEAR))[None]
