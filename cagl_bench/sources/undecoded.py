"""Pictures whose pixels would take too much disk: they stay in their files, and are decoded whenever they are read.

Pixels and fingerprint are those that the pixel cache would have, so the choice is no part of a run's identity.
"""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..errors import UserError
from ..hashing import digest
from .cache import INDEX
from .files import SourceFile
from .folders import cache_dir

LIMIT_VARIABLE, DEFAULT_LIMIT_GB = "CAGL_PIXEL_CACHE_GB", 20

Decoder = Callable[[SourceFile], tuple[bytes, int, bytes, str | None]]
"""From a file to its stored pixels, their hash, its sketch, and the cause if it is corrupt."""


class UndecodedImages:
    """Stands in for an N×C×H×W array of uint8. Indexing it decodes those rows."""

    dtype, ndim = np.dtype(np.uint8), 4

    def __init__(
        self, files: Sequence[SourceFile], shape: tuple[int, ...], decode: Decoder, content: np.ndarray, known: str
    ) -> None:
        self.shape, self.content_digest = shape, known
        self._files, self._decode, self._content = files, decode, content
        self._rows = np.arange(len(files))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *others = index if isinstance(index, tuple) else (index,)
        if first is Ellipsis:
            return self[:][index]
        rows = self._rows[first]
        images = np.empty((*rows.shape, *self.shape[1:]), np.uint8)
        for place, row in np.ndenumerate(rows):
            images[place] = self._image(int(row))
        return images[(*[slice(None)] * rows.ndim, *others)]

    def _image(self, row: int) -> np.ndarray:
        pixels, content, *_ = self._decode(self._files[row])
        if content != int(self._content[row]):
            raise UserError(
                f"{self._files[row]} no longer gives the pixels that this run was planned with; restore it, or launch "
                "again"
            )
        return np.frombuffer(pixels, np.uint8).reshape(self.shape[1:])


def is_too_large_to_cache(shape: tuple[int, ...], key: Any) -> bool:
    """A pixel cache that already exists is used, whatever its size."""
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    try:
        limit = float(text) * 1e9
    except ValueError:
        raise UserError(f"{LIMIT_VARIABLE} is '{text}'; set it to a number of gigabytes, such as 100") from None
    return math.prod(shape) > limit and not (cache_dir() / f"pictures-{digest(key)}" / INDEX).exists()
