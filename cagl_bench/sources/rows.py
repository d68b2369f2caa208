"""Copying rows out of stored images, wherever they are: in memory, in a cached file, or still in the picture files."""

import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .cache import INDEX
from .undecoded import UndecodedImages

# Smaller images in a smaller file are looked up in its map, which costs less than a system call for each.
LARGE_IMAGE_BYTES, LARGE_FILE_BYTES = 32_000, 1_000_000_000


def stays_on_disk(images: Any) -> bool:
    """Whether it is better read piece by piece. Every page of a map that was touched counts as the process's memory."""
    if isinstance(images, UndecodedImages):
        return True
    is_large = images[0].nbytes >= LARGE_IMAGE_BYTES or images.nbytes >= LARGE_FILE_BYTES
    return is_large and hasattr(os, "preadv") and _is_whole_cached_file(images)


def _is_whole_cached_file(images: Any) -> bool:
    """A map outlives its file, so the cache entry may be gone."""
    is_cached = isinstance(images, np.memmap) and hasattr(images, "content_digest")
    return is_cached and images.flags.c_contiguous and Path(images.filename).with_name(INDEX).exists()


def row_reader(images: Any) -> Callable[[np.ndarray, np.ndarray], None]:
    """`read(rows, target)`, which several threads may call at once."""
    if isinstance(images, np.memmap) and stays_on_disk(images):
        return _CachedFile(images).read

    def read(rows: np.ndarray, target: np.ndarray) -> None:
        for position, row in enumerate(rows):
            target[position] = images[row]

    return read


class _CachedFile:
    def __init__(self, images: Any) -> None:
        self._path, self._offset, self._rows = images.filename, images.offset, range(len(images))
        self._descriptor = os.open(self._path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, rows: np.ndarray, target: np.ndarray) -> None:
        for row, image in zip(rows, target, strict=True):
            if os.preadv(self._descriptor, [image], self._offset + self._rows[row] * image.nbytes) != image.nbytes:
                raise UserError(f"the cache {self._path} was cut short; launch again, which rebuilds it")
