"""Small copies of the pictures: cached ones to compute with, and larger ones to show."""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from joblib import cpu_count
from PIL import Image
from tqdm import tqdm

from ..features.backbone_inputs import content_keys
from ..features.extraction import MAX_THREADS
from ..features.keyed_cache import Entries
from ..sources.files import SourceFile
from ..sources.folders import cache_dir
from ..sources.pictures import ImageFormat, open_picture

SIDE = 64
SHOWN_SIDE = 128
PER_FILE = 512


def thumbnails(files: Sequence[SourceFile], grey_bits: int) -> np.ndarray:
    """N×3×SIDE×SIDE uint8, for files that are known to be readable."""
    form, keys = ImageFormat(SIDE, grey_bits=grey_bits), content_keys(files)
    entries = Entries(cache_dir() / "features" / f"thumbnails-{SIDE}-{grey_bits}", 3 * SIDE * SIDE)
    file_of = dict(zip(keys, files, strict=True))
    known = dict(entries.read(file_of))
    missing = [key for key in file_of if key not in known]
    with (
        ThreadPoolExecutor(min(cpu_count(), MAX_THREADS)) as pool,
        tqdm(total=len(missing), desc="thumbnails", unit=" pictures", leave=False, delay=1, mininterval=1) as bar,
    ):
        for start in range(0, len(missing), PER_FILE):
            block = missing[start : start + PER_FILE]
            values = pool.map(lambda key: form.apply(open_picture(file_of[key].read())).tobytes(), block)
            entries.write(made := dict(zip(block, values, strict=True)))
            known.update(made)
            bar.update(len(block))
    return np.frombuffer(b"".join(known[key] for key in keys), np.uint8).reshape(-1, 3, SIDE, SIDE)


def data_uris(files: Sequence[SourceFile], grey_bits: int) -> list[str]:
    """Whole pictures, squashed to squares, so that a mark in a corner stays in view."""
    with ThreadPoolExecutor(min(cpu_count(), MAX_THREADS)) as pool:
        return list(pool.map(lambda file: _data_uri(file, grey_bits), files))


def _data_uri(file: SourceFile, grey_bits: int) -> str:
    pixels = ImageFormat(SHOWN_SIDE, grey_bits=grey_bits).apply(open_picture(file.read()))
    Image.fromarray(pixels.transpose(1, 2, 0)).save(packed := io.BytesIO(), "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(packed.getvalue()).decode()
