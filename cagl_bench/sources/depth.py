"""How many of a 16-bit file's bits a set of pictures uses. One answer holds for all, so that dark ones stay dark."""

import contextlib
import io
import os
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ..hashing import digest
from .cache import cached
from .decode import MAX_PICTURE_BYTES
from .files import DamagedMember, SourceFile, stamp
from .pictures import DAMAGE, FULL_BITS, MAX_PIXELS, lazily_opened

DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".ppm")
NARROW_BITS = (8, 10, 12)
ENOUGH_TO_JUDGE = 200
NEARLY_BLACK = 16


def grey_bits(files: Sequence[SourceFile], chosen: int | None = None) -> tuple[int, list[str]]:
    """The bits that span black to white in 16-bit grey pictures, and notes for the table."""
    files = [file for file in files if file.name.lower().endswith(DEEP_SUFFIXES)]
    try:
        found = cached("depth", digest(files, stamp(*files)), lambda _: _survey(files)) if files else _survey([])
    except OSError:  # decoding names the file
        found = _survey([])
    peak, notes = found["peak"], []
    bits = chosen or next((bits for bits in NARROW_BITS if 0 < peak < 2**bits), FULL_BITS)
    if bits < FULL_BITS and peak:
        notes.append(f"The 16-bit pictures are read as {bits}-bit, with {2**bits - 1:,} as white; see the option bits.")
    if peak >= 2**bits or found["lowest"] < 0:
        notes.append(f"Pixel values outside 0 to {2**bits - 1:,} are clipped; rescale the pictures to that range.")
    if peak and found["usual_peak"] < 2**bits // 4 and not chosen and bits == FULL_BITS:
        usual = max(8, int(found["usual_peak"]).bit_length())
        notes.append(f"Most 16-bit pictures use {usual} bits or fewer, and come out dark; bits={usual} brightens them.")
    if found["colour_is_dark"]:
        notes.append("The 16-bit colour pictures come out nearly black; rescale them to 8 bits or to the full 16.")
    return bits, notes


def sampled_peak(files: Sequence[SourceFile]) -> int:
    """The brightest 16-bit grey pixel in an even sample of these files, or 0."""
    files = [file for file in files if file.name.lower().endswith(DEEP_SUFFIXES)]
    sample = files[:: len(files) // ENOUGH_TO_JUDGE + 1]
    return _survey([file for file in sample if os.path.isfile(file.location)])["peak"]


def depth_doubt(peak: int, bits: int) -> str:
    """What is wrong, if anything, with giving 16-bit grey pictures of this peak to a model that reads so many bits."""
    if not peak or 2**bits // NEARLY_BLACK <= peak < 2**bits:
        return ""
    return (
        f"These 16-bit pictures reach {peak:,}, and this model takes {2**bits - 1:,} as white, so they come out "
        f"{'clipped' if peak >= 2**bits else 'nearly black'}; rescale them to that range, or to 8 bits."
    )


def _survey(files: Sequence[SourceFile]) -> dict[str, Any]:
    """Only 16-bit files are decoded, and only a sample once it is clear that they are not narrow."""
    ranges, colour_peaks = [(0, 0)], list[int]()
    peak = 0
    for position in np.random.RandomState(0).permutation(len(files)):
        if peak >= 2 ** NARROW_BITS[-1] and len(ranges) > ENOUGH_TO_JUDGE:
            break
        with contextlib.suppress(*DAMAGE, ValueError, DamagedMember, Image.DecompressionBombError):
            file = files[position]
            if file.size() > MAX_PICTURE_BYTES:
                continue
            with lazily_opened(io.BytesIO(file.read()) if file.member else file.location) as picture:
                if picture.width * picture.height > MAX_PIXELS:
                    continue
                if picture.mode.startswith("I"):
                    pixels = np.asarray(picture)
                    ranges.append((int(pixels.min()), int(pixels.max())))
                    peak = max(peak, ranges[-1][1])
                elif len(colour_peaks) < ENOUGH_TO_JUDGE and _is_deep_colour(picture):
                    colour_peaks.append(int(np.asarray(picture.convert("RGB")).max()))
    return {
        "peak": peak,
        "lowest": min(low for low, _ in ranges),
        "usual_peak": statistics.median_low([high for _, high in ranges[1:]] or [0]),
        "colour_is_dark": bool(colour_peaks) and statistics.median(colour_peaks) < NEARLY_BLACK,
    }


def _is_deep_colour(picture: Any) -> bool:
    """Pillow keeps only their upper 8 bits, and tells of the others only in how it is about to decode."""
    return any(";16" in str(tile.args) for tile in picture.tile)
