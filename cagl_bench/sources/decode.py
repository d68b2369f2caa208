"""Decoding many pictures, on all cores and in constant memory, into one cached array."""

import functools
import hashlib
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from ..errors import UserError, describe
from ..hashing import digest
from . import undecoded
from .cache import cached
from .files import DamagedMember, SourceFile, stamp
from .format_key import format_key
from .pictures import MAX_PIXELS, ImageFormat, open_picture

CHUNK = 250
MAX_PICTURE_BYTES = 8 * MAX_PIXELS + 1_000_000  # four uncompressed channels of 16 bits, and a header


class Decoded(NamedTuple):
    images: np.ndarray
    """One row for each file; a corrupt file's row is black."""
    readable: np.ndarray
    """The rows that hold a picture."""
    content: np.ndarray
    """A hash of each row's pixels, to find copies."""


def read_picture(file: SourceFile) -> Image.Image:
    """Raises ValueError, with the cause, if the file is at fault, and UserError if a later try may succeed."""
    try:
        if (size := file.size()) > MAX_PICTURE_BYTES:
            raise ValueError(f"{size:,} bytes, which is too large for a picture")
        return open_picture(file.read())
    except DamagedMember as error:
        raise ValueError(describe(error.__cause__ or error)) from None
    except PermissionError as error:
        raise ValueError(str(error)) from None
    except OSError as error:
        raise UserError(f"cannot read {file} ({error.strerror}); check the disk, and try again") from None
    except MemoryError:
        raise UserError(f"{file} does not fit in memory; shrink or remove it") from None


def decode_pictures(
    files: Sequence[SourceFile], image_format: ImageFormat, *, skip_corrupt: bool = False, may_defer: bool = False
) -> Decoded:
    """With `may_defer`, a set that is too large to cache gets images that are decoded when they are indexed."""
    try:
        chunks = [files[start : start + CHUNK] for start in range(0, len(files), CHUNK)]
        key = [[digest(chunk, stamp(*chunk)) for chunk in chunks], format_key(image_format)]
    except OSError as error:
        raise UserError(f"cannot read {error.filename} ({error.strerror}); restore or remove it") from None
    shape = (len(files), image_format.channels, image_format.size, image_format.size)
    if may_defer and undecoded.is_too_large_to_cache(shape, key):
        values = undecoded.checked(files, shape, key, functools.partial(_stored, image_format=image_format))
    else:
        values = cached("pictures", key, lambda folder: _decode_all(chunks, image_format, folder))
    if values["corrupt"] and not skip_corrupt:
        listing = "; ".join(f"{files[row]} ({cause})" for row, cause in values["corrupt"])
        raise UserError(
            f"{len(values['corrupt'])} of {len(files)} pictures cannot be read: {listing}. Replace or remove them, "
            "or give the option skip_corrupt=true where the data set has it"
        )
    readable = np.delete(np.arange(len(files)), [row for row, _ in values["corrupt"]])
    return Decoded(values["images"], readable, values["content"])


def _decode_all(chunks: list[Sequence[SourceFile]], image_format: ImageFormat, folder: Path) -> dict[str, Any]:
    from joblib import Parallel, cpu_count, delayed, parallel_config

    count, target = sum(map(len, chunks)), folder / "images.npy"
    shape = (count, image_format.channels, image_format.size, image_format.size)
    with target.open("wb") as output:
        np.lib.format.write_array_header_1_0(output, {"descr": "|u1", "fortran_order": False, "shape": shape})
        offsets = itertools.count(output.tell(), CHUNK * math.prod(shape[1:]))
    content, corrupt, start = np.zeros(count, np.uint64), [], 0
    with (
        parallel_config(backend="loky", idle_worker_timeout=3),
        tqdm(total=count, desc="decoding", unit=" images", leave=False, disable=len(chunks) < 2) as bar,
    ):
        pool = Parallel(n_jobs=max(1, min(cpu_count(), len(chunks) // 2)), return_as="generator", batch_size=1)
        jobs = (delayed(_decode_chunk)(chunk, image_format, target, next(offsets)) for chunk in chunks)
        for hashes, causes in pool(jobs):
            content[start : start + len(hashes)] = hashes
            corrupt += [(start + position, cause) for position, cause in causes.items()]
            start += len(hashes)
            bar.update(len(hashes))
    return {"content": content, "corrupt": corrupt}


def _decode_chunk(
    files: Sequence[SourceFile], image_format: ImageFormat, target: Path, offset: int
) -> tuple[np.ndarray, dict[int, str]]:
    """Writes its own part of the file, so that pixels never queue in memory behind a slow disk."""
    hashes, causes = np.zeros(len(files), np.uint64), {}
    with target.open("r+b") as output:
        output.seek(offset)
        for position, file in enumerate(files):
            pixels, hashes[position], cause = _stored(file, image_format)
            if cause is not None:
                causes[position] = cause
            output.write(pixels)
    return hashes, causes


def _stored(file: SourceFile, image_format: ImageFormat) -> tuple[bytes, int, str | None]:
    """Its pixels, their hash, and the cause if it is corrupt."""
    try:
        pixels, cause = image_format.apply(read_picture(file)).tobytes(), None
    except (ValueError, OSError) as error:
        pixels, cause = bytes(image_format.channels * image_format.size**2), str(error)
    return pixels, int.from_bytes(hashlib.blake2b(pixels, digest_size=8).digest()), cause
