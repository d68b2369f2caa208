"""Telling a run's own files, whole or torn, from a user's files of the same names, by how they begin."""

import itertools
import os
import re
from pathlib import Path

from ..messages import say

HEAD_BYTES = 400
_JSON_OPENINGS = {"run.json": b'{"format_version":', "results.jsonl": b'{"step":', "done": b'{"records":'}
_JSON_OPENINGS["halving.json"] = _JSON_OPENINGS["done"]
# torch names a zip file's folder after the file, or "archive" if it is handed an open one, as we do.
_TORCH_OPENING = rb"(?s)PK\x03\x04.{26}archive/data\.pkl.*?\x80\x02\}q\x00\(X.{4}"
_MODEL = re.compile(_TORCH_OPENING + rb"format_version")
_CHECKPOINT = re.compile(_TORCH_OPENING + rb"(?:position|identityq\x01X.{4}([0-9a-f]{16}))")


def is_own(path: Path) -> bool:
    """For any of a run's files but its checkpoint. An empty file is ours, as a crash may leave it."""
    if path.name == "failed":
        return b"\n\n" in (text := path.read_bytes()) or not text
    head = _head(path)
    if opening := _JSON_OPENINGS.get(path.name):
        return opening.startswith(re.sub(rb"\s", b"", head)[: len(opening)])
    return not head or bool(_MODEL.match(head))


def checkpoint_owner(path: Path) -> str | None:
    """The identity of the run that saved it, "" if it does not say, as in format 1, or None if it is not ours."""
    if not (head := _head(path)):
        return ""
    match = _CHECKPOINT.match(head)
    return (match[1] or b"").decode() if match else None


def remove(path: Path) -> None:
    """Free a name that a run needs: delete our file, or rename another."""
    if path.is_file() and not path.is_symlink() and is_own(path):
        path.unlink()
    elif path.exists() or path.is_symlink():
        kept = path.rename(kept_name(path))
        say(f"{path} is not as cagl-bench wrote it, and the run needs that name; it is now {kept.name}")


def kept_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.kept{number if number > 1 else ''}") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)
