"""Small copies of the pictures: cached ones to compute with, and larger ones to show."""

import base64
import io
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ..features.backbone_inputs import content_keys
from ..features.keyed_cache import KeyedCache
from ..sources.files import SourceFile
from ..sources.folders import cache_dir
from ..sources.pictures import ImageFormat, open_picture
from ..sources.workers import map_pictures

SIDE = 64
SHOWN_SIDE = 128
PER_FILE = 512


def thumbnails(files: Sequence[SourceFile], grey_bits: int) -> np.ndarray:
    """N×3×SIDE×SIDE uint8, for files that are known to be readable."""
    form, keys = ImageFormat(SIDE, grey_bits=grey_bits), content_keys(files)
    entries = KeyedCache(cache_dir() / "features" / f"thumbnails-{SIDE}-{grey_bits}", 3 * SIDE * SIDE)
    pixels = np.empty((len(files), 3, SIDE, SIDE), np.uint8)
    rows_of: dict[bytes, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        rows_of[key].append(row)
    for key, value in entries.read(list(rows_of)):
        pixels[rows_of.pop(key)] = np.frombuffer(value, np.uint8).reshape(pixels.shape[1:])
    missing = [files[rows[0]] for rows in rows_of.values()]
    made = map_pictures(lambda file: form.apply(open_picture(file.read())), missing, "thumbnails")
    unsaved = {}
    for (key, rows), picture in zip(rows_of.items(), made, strict=True):
        pixels[rows], unsaved[key] = picture, picture.tobytes()
        if len(unsaved) == PER_FILE:
            entries.write(unsaved)
            unsaved = {}
    entries.write(unsaved)
    return pixels


def data_uris(files: Sequence[SourceFile], grey_bits: int) -> list[str]:
    """Whole pictures, squashed to squares, so that a mark in a corner stays in view."""
    return list(map_pictures(lambda file: _data_uri(file, grey_bits), files, "illustrating"))


def _data_uri(file: SourceFile, grey_bits: int) -> str:
    pixels = ImageFormat(SHOWN_SIDE, grey_bits=grey_bits).apply(open_picture(file.read()))
    packed = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0)).save(packed, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(packed.getvalue()).decode()
