"""Writing figures and tables into a folder that the user also keeps files in."""

import hashlib
import itertools
import os
from collections.abc import Mapping
from pathlib import Path

from ..atomic import replacing
from ..errors import UserError
from ..messages import say

CHECKSUMS = ".cagl-written"
"""The SHA-256 and name of each file written here. Lines are only appended, so writers need no lock."""


def write_outputs(folder: Path, stem: str, contents: Mapping[str, bytes]) -> str:
    """Writes STEM + suffix for each of `contents`, and gives the stem that it used.

    Earlier output is replaced. Any other file stays, as does output that was edited: the stem then gets a number.
    """
    check_writable(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / CHECKSUMS).open("a+b") as checksums:
            checksums.seek(0)
            known = set(checksums.read().splitlines())
            for free in itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2))):
                files = {folder / f"{free}{suffix}": content for suffix, content in contents.items()}
                lines = {_line(path, content) for path, content in files.items()}
                if not (foreign := [path for path in files if not _is_replaceable(path, known | lines)]):
                    break
                say(f"keeping {foreign[0]}, which was edited or is not known as this command's output")
            checksums.write(b"".join(b"\n" + line for line in sorted(lines - known)))
        for path, content in files.items():
            with replacing(path) as file:
                file.write(content)
    except OSError as error:
        raise UserError(f"cannot write to {folder} ({error.strerror}); give another --output_dir") from None
    return free


def check_writable(folder: Path) -> None:
    """For use before the work, so that none is wasted."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"cannot write to {folder}, as {nearest} is not a writable folder; give another --output_dir")


def _line(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode() + b"  " + os.fsencode(path.name)


def _is_replaceable(path: Path, known: set[bytes]) -> bool:
    if not os.path.lexists(path):
        return True
    return path.is_file() and not path.is_symlink() and _line(path, path.read_bytes()) in known
