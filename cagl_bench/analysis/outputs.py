"""Writing a figure and its companions into a folder that the user also keeps files in.

The PNG file carries a text chunk with the checksums of all of them, so that earlier output can be told from the rest.
"""

import hashlib
import itertools
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from ..atomic import is_replaceable, replacing
from ..errors import UserError
from ..messages import say

_LABEL = b"tEXtcagl-bench\0"
_CHUNK = re.compile(rb".{4}" + re.escape(_LABEL) + rb"((?:[0-9a-f]{64} )+).{4}", re.DOTALL)
_END_CHUNK_BYTES = 12


def write_outputs(folder: Path, stem: str, contents: Mapping[str, bytes]) -> str:
    """Writes STEM + suffix for each of `contents`, among which is `.png`, and gives the stem that it used.

    Earlier output is replaced. Any other file stays, as does output that was edited: the stem then gets a number.
    """
    check_writable(folder)
    checksums = [_checksum(content) for content in contents.values()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for free in itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2))):
            known = {*checksums, *_checksums_in(folder / f"{free}.png")}
            paths = {suffix: folder / f"{free}{suffix}" for suffix in contents}
            if not (foreign := [path for path in paths.values() if not _is_free(path, known)]):
                break
            say(f"keeping {foreign[0]}, which was edited or is not known as this command's output")
        for suffix, content in contents.items():
            with replacing(paths[suffix]) as file:
                file.write(_with_checksums(content, checksums) if suffix == ".png" else content)
    except OSError as error:
        raise UserError(f"cannot write to {folder} ({error.strerror}); give another --output_dir") from None
    return free


def check_writable(folder: Path) -> None:
    """For use before the work, so that none is wasted."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"cannot write to {folder}, as {nearest} is not a writable folder; give another --output_dir")


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(_CHUNK.sub(b"", content)).hexdigest().encode()


def _with_checksums(png: bytes, checksums: list[bytes]) -> bytes:
    body = _LABEL + b"".join(checksum + b" " for checksum in checksums)
    chunk = (len(body) - len("tEXt")).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
    return png[:-_END_CHUNK_BYTES] + chunk + png[-_END_CHUNK_BYTES:]


def _checksums_in(png: Path) -> list[bytes]:
    found = _CHUNK.search(png.read_bytes()) if png.is_file() else None
    return found[1].split() if found else []


def _is_free(path: Path, known: set[bytes]) -> bool:
    return is_replaceable(path, lambda content: _checksum(content) in known)
