"""Writing charts into a folder that the user may keep files in too."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable
from pathlib import Path

from ...atomic import is_replaceable, replacing, write_json
from ...errors import UserError
from ...messages import say

LEDGER = ".cagl-charts.json"
"""The checksums of the files that were written here, by which they are told from the user's."""


def write_files(folder: Path, contents: Iterable[tuple[str, str, bytes]]) -> list[Path]:
    """Each is a stem, a format and the bytes. A file that is not our own, unedited, stays: ours gets a number."""
    written: list[Path] = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        ledger = _read_ledger(folder / LEDGER)
        for stem, suffix, content in contents:
            names = itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2)))
            for path in (folder / f"{name}.{suffix}" for name in names):
                if path not in written:
                    if _is_free(path, {ledger.get(path.name), _checksum(content)}):
                        break
                    say(f"keeping {path}, which was edited or is not this command's")
            with replacing(path) as file:
                file.write(content)
            written.append(path)
            ledger[path.name] = _checksum(content)
            write_json(folder / LEDGER, {"charts": ledger})
    except OSError as error:
        raise UserError(f"cannot write charts to {folder} ({error.strerror}); give another folder") from None
    return written


def _read_ledger(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes())["charts"]) if os.path.lexists(path) else {}
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not as cagl-bench wrote it; move it away, or give another folder") from None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_free(path: Path, own: set[str | None]) -> bool:
    return is_replaceable(path, lambda content: _checksum(content) in own)
