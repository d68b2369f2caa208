"""Decoding many pictures, on all cores and in constant memory, into one cached array."""

import functools
import hashlib
import io
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..code.inspection import value_hash
from ..code.variables import Variables
from ..errors import UserError, describe
from ..hashing import digest
from ..messages import say
from .cache import cached
from .files import DamagedMember, SourceFile, stamp
from .pictures import FULL_BITS, MAX_PIXELS, ImageFormat, open_picture
from .sketches import SKETCH_BYTES, sketch
from .undecoded import LIMIT_VARIABLE, Decoder, UndecodedImages, is_too_large_to_cache
from .workers import map_pictures

CHUNK = 250
"""Files that are stamped together for the cache's key."""
VERSION = 3
"""Of what is cached. It is no part of a fingerprint, which goes by the pixels."""
MAX_PICTURE_BYTES = 8 * MAX_PIXELS + 1_000_000  # four uncompressed channels of 16 bits, and a header


class Decoded(NamedTuple):
    images: np.ndarray
    """One row for each file; a corrupt file's row is black."""
    readable: np.ndarray
    """The rows that hold a picture."""
    content: np.ndarray
    """A hash of each row's pixels, to find copies."""
    sketches: np.ndarray | None = None
    """A row for each file, whatever the format, to find near copies."""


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


def format_key(image_format: ImageFormat) -> Any:
    """The fields of the plain format, and for a subclass a hash of its values and of the code that is in memory."""
    fields = dict(vars(image_format))
    if type(image_format) is ImageFormat:
        return {name: value for name, value in fields.items() if (name, value) != ("grey_bits", FULL_BITS)}
    package = type(image_format).__module__.partition(".")[0]
    return digest(value_hash(fields), Variables([type(image_format)], [package]).hash)


def decode_pictures(
    files: Sequence[SourceFile], image_format: ImageFormat, *, skip_corrupt: bool = False, may_defer: bool = False
) -> Decoded:
    """With `may_defer`, a set that is too large to cache gets images that are decoded when they are indexed."""
    key = [_files_key(files), format_key(image_format)]
    shape = (len(files), image_format.channels, image_format.size, image_format.size)
    decode = functools.partial(_stored, image_format=image_format)

    def store_pixels(folder: Path) -> dict[str, Any]:
        with (folder / "images.npy").open("wb") as output:
            return _decode_all(files, shape, decode, output.write)

    def hash_pixels(folder: Path) -> dict[str, Any]:
        size, whole = math.prod(shape) / 1e9, hashlib.sha256()
        say(
            f"{len(files):,} pictures would take {size:.1f} GB decoded, so they are checked now and decoded during "
            f"training; {LIMIT_VARIABLE}={math.ceil(size)} would cache them"
        )
        values = _decode_all(files, shape, decode, whole.update)
        return {**values, "digest": whole.hexdigest()[:16]}

    if may_defer and is_too_large_to_cache(shape, key):
        values = cached("picture-hashes", key, hash_pixels)
        values["images"] = UndecodedImages(files, shape, decode, values["content"], values["digest"])
    else:
        values = cached("pictures", key, store_pixels)
    if values["corrupt"] and not skip_corrupt:
        listing = "; ".join(f"{files[row]} ({cause})" for row, cause in values["corrupt"])
        raise UserError(
            f"{len(values['corrupt'])} of {len(files)} pictures cannot be read: {listing}. Replace or remove them, "
            "or give the option skip_corrupt=true where the data set has it"
        )
    readable = np.delete(np.arange(len(files)), [row for row, _ in values["corrupt"]])
    return Decoded(values["images"], readable, values["content"], values["sketches"])


def sketches_of(files: Sequence[SourceFile], grey_bits: int = FULL_BITS) -> np.ndarray:
    """The `sketches` that `decode_pictures` would give. A corrupt file's is black."""

    def draw(_: Path) -> dict[str, Any]:
        drawn = map_pictures(functools.partial(_sketch, grey_bits=grey_bits), files, "comparing", processes=True)
        return {"sketches": np.frombuffer(b"".join(drawn), np.uint8).reshape(-1, SKETCH_BYTES)}

    return cached("sketches", [_files_key(files), grey_bits], draw)["sketches"]


def _sketch(file: SourceFile, grey_bits: int) -> bytes:
    try:
        return sketch(read_picture(file), grey_bits)
    except ValueError:
        return bytes(SKETCH_BYTES)


def _files_key(files: Sequence[SourceFile]) -> list[Any]:
    chunks = [files[start : start + CHUNK] for start in range(0, len(files), CHUNK)]
    try:
        return [VERSION, *(digest(chunk, stamp(*chunk)) for chunk in chunks)]
    except OSError as error:
        raise UserError(f"cannot read {error.filename} ({error.strerror}); restore or remove it") from None


def _decode_all(
    files: Sequence[SourceFile], shape: tuple[int, ...], decode: Decoder, write: Callable[[bytes], object]
) -> dict[str, Any]:
    """Gives `write` the bytes of the pictures' .npy file."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
    write(header.getvalue())
    content, corrupt = np.zeros(len(files), np.uint64), []
    sketches = np.zeros((len(files), SKETCH_BYTES), np.uint8)
    for row, (pixels, own_hash, drawn, cause) in enumerate(map_pictures(decode, files, "decoding", processes=True)):
        write(pixels)
        content[row], sketches[row] = own_hash, np.frombuffer(drawn, np.uint8)
        if cause is not None:
            corrupt.append((row, cause))
    return {"content": content, "sketches": sketches, "corrupt": corrupt}


def _stored(file: SourceFile, image_format: ImageFormat) -> tuple[bytes, int, bytes, str | None]:
    """Its pixels, their hash, its sketch, and the cause if it is corrupt."""
    try:
        picture = read_picture(file)
        drawn = sketch(picture, image_format.grey_bits)  # first, since a plugin's format may change the picture
        pixels, cause = image_format.apply(picture).tobytes(), None
    except (ValueError, OSError) as error:
        pixels, drawn, cause = bytes(image_format.channels * image_format.size**2), bytes(SKETCH_BYTES), str(error)
    return pixels, int.from_bytes(hashlib.blake2b(pixels, digest_size=8).digest()), drawn, cause
