"""Attributes that can be measured or read: those of the files, of their pixels, and the manifest's other columns."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, JpegImagePlugin
from scipy import ndimage

from ..examples.listing import is_missing
from ..sources.files import SourceFile
from ..sources.pictures import DAMAGE, lazily_opened
from ..sources.workers import map_pictures
from .attributes import Attribute, from_numbers, from_texts
from .pictures import AuditPictures

CONTEXT = "context"
CHUNK = 500
MOST_CODES = 10
"""A column with more different numbers is a measurement."""
MOST_GREY_SATURATION = 1.0
"""In levels of 255, which leaves room for JPEG's rounding."""
OF_PIXELS = {
    "brightness": ("darker overall", "brighter overall"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "saturation": ("duller in colour", "more vivid in colour"),
    "red against blue": ("bluer", "redder"),
    "green against purple": ("more purple", "greener"),
    "sharpness": ("smoother or blurrier", "sharper or more detailed"),
}


class FileHeader(NamedTuple):
    width: int = 0
    height: int = 0
    format: str = ""
    camera: str = ""
    compression: str = ""


def measured_attributes(pictures: AuditPictures) -> Iterator[Attribute]:
    yield from _of_columns(pictures)
    headers = list(map_pictures(_header, [example.file for example in pictures.examples], "measuring"))
    width, height = np.array([header[:2] for header in headers], float).T
    yield from_texts("file format", [header.format for header in headers], "{} files")
    yield from_texts("size", [f"{header.width} × {header.height}" for header in headers], "{} pixels in size")
    yield from_numbers("width", width, "at most {} pixels in width", "over {} pixels in width", pictures)
    yield from_numbers("height", height, "at most {} pixels in height", "over {} pixels in height", pictures)
    aspects = "of an aspect up to {} to 1", "of an aspect wider than {} to 1"
    yield from_numbers("aspect", width / height.clip(1), *aspects, pictures)
    yield from_texts("camera", [header.camera for header in headers], "from {}")
    yield from_texts("compression", [header.compression for header in headers], "saved with {}")
    chunks = np.array_split(pictures.thumbnails, len(headers) // CHUNK + 1)
    numbers = dict(zip(OF_PIXELS, np.concatenate([_of_pixels(chunk) for chunk in chunks], axis=1), strict=True))
    is_grey = numbers["saturation"] <= MOST_GREY_SATURATION
    yield from_texts("greyscale", np.where(is_grey, "greyscale", "in colour").tolist())
    for name, (low, high) in OF_PIXELS.items():
        yield from_numbers(name, numbers[name], low, high, pictures)


def _of_columns(pictures: AuditPictures) -> Iterator[Attribute]:
    if any(contexts := [example.context for example in pictures.examples]):
        yield from_texts(CONTEXT, contexts, "in the context {}")
    details = [dict(example.details) for example in pictures.examples]
    for header in dict.fromkeys(header for cells in details for header in cells):
        texts = [cells.get(header, "") for cells in details]
        numbers = pd.to_numeric(np.array([text.replace(",", ".") for text in texts], object), "coerce").astype(float)
        is_given, is_number = ~np.array(list(map(is_missing, texts))), np.isfinite(numbers)
        n_different = len(np.unique(numbers[is_number]))
        if n_different == len(texts) and not np.any(numbers % 1):
            continue  # it only numbers the rows, which often come class by class
        if n_different > MOST_CODES and np.all(is_number == is_given) and not re.search(r"(?i)id$|site", header):
            filled = np.where(is_number, numbers, np.median(numbers[is_number]))
            attribute = from_numbers(header, filled, "up to {}", "over {}", pictures)
            attribute = attribute._replace(values=[*attribute.values, "blank"], of=np.where(is_given, attribute.of, 2))
        else:
            attribute = from_texts(header, np.where(is_given, texts, "blank").tolist())
        yield attribute._replace(values=[value and f"listed with {header} {value}" for value in attribute.values])


def _header(file: SourceFile) -> FileHeader:
    with contextlib.suppress(Image.DecompressionBombError, ValueError, *DAMAGE):
        picture = lazily_opened(io.BytesIO(file.read()))
        compression = ""
        if isinstance(picture, JpegImagePlugin.JpegImageFile):
            compression = f"JPEG steps of about {np.mean(picture.quantization[min(picture.quantization)]):.0f}"
        return FileHeader(*picture.size, picture.format or "", _camera(picture) or "no named camera", compression)
    return FileHeader()


def _camera(picture: Image.Image) -> str:
    # A PNG file would be decoded whole, in search of EXIF data after its pixels.
    if picture.format != "PNG" or "exif" in picture.info:
        with contextlib.suppress(ValueError, *DAMAGE):
            model = str(picture.getexif().get(ExifTags.Base.Model, "")).strip("\0 ")
            return model and f"the camera {model}"
    return ""


def _of_pixels(thumbnails: np.ndarray) -> np.ndarray:
    """In the order of `OF_PIXELS`."""
    rgb = thumbnails.astype(np.float32)
    (red, green, blue), grey = rgb.mean((2, 3)).T, rgb.mean(1)
    contrast, detail = grey.std((1, 2)), (grey - ndimage.uniform_filter(grey, (1, 3, 3))).std((1, 2))
    saturation = np.ptp(rgb, axis=1).mean((1, 2))
    return np.stack(
        [grey.mean((1, 2)), contrast, saturation, red - blue, green - (red + blue) / 2, detail / (contrast + 1)]
    )
