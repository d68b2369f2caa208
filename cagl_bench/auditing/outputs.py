"""Writing an audit's folder, in which the user may keep files of their own."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..analysis.outputs import check_writable
from ..atomic import file_lock, is_replaceable, write_json
from ..errors import UserError
from ..features.linear_model import FILE_NAME

REPORT, TABLE, MODEL = "report.html", "pictures.csv", "model"
FILES = (REPORT, TABLE, f"{MODEL}/{FILE_NAME}")
CHECKSUMS = ".audit-checksums.json"


def check_folder(folder: Path, source: Path) -> None:
    """An earlier audit's files are replaced, unless they were edited. No other file is."""
    if source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{folder} lies inside {source}, where it would pass for data; give an --output_dir outside it")
    check_writable(folder / MODEL)
    known = _known_checksums(folder)
    for path in (folder / name for name in FILES):
        if not is_replaceable(path, lambda content: _checksum(content) in known):
            raise UserError(f"{path} was edited, or no audit wrote it; move it, or give another --output_dir")


@contextmanager
def staging(folder: Path, source: Path) -> Iterator[Path]:
    """A folder in which to write `FILES`. They take their places once all are whole."""
    try:
        (folder / MODEL).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".audit-", dir=folder) as scratch:
            yield Path(scratch)
            with file_lock(folder / ".audit.lock"):
                check_folder(folder, source)
                # The old files stay known, in case of a crash between two moves.
                present = [path for root in (folder, Path(scratch)) for name in FILES if (path := root / name).exists()]
                write_json(folder / CHECKSUMS, sorted(_checksum(path.read_bytes()) for path in present))
                for name in FILES:
                    os.replace(Path(scratch, name), folder / name)
    except OSError as error:
        raise UserError(f"cannot write to {folder} ({error.strerror}); give another --output_dir") from None


def _known_checksums(folder: Path) -> list[str]:
    try:
        return list(json.loads((folder / CHECKSUMS).read_bytes()))
    except (OSError, ValueError, TypeError):
        return []


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
