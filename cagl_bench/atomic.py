"""Writing files so that readers see the old content or the new, never half of it, and locks between writers."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import filelock


def file_lock(path: Path | str, timeout: float = -1) -> "filelock.BaseFileLock":
    """A lock that ends with its process. filelock would otherwise fall back to a marker file, which outlives a kill.

    Entering it raises `filelock.Timeout` if another process still holds it after `timeout` seconds.
    """
    import filelock  # slow to import, and reading finished runs takes no lock

    return filelock.FileLock(path, timeout=timeout, fallback_to_soft=False)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Callers hold a lock, so one temporary name is enough and a killed writer's leftover gets reused."""
    temporary = path.with_name(f".{path.name}.tmp")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))  # it may quote a file name that is not UTF-8


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, allow_nan=False) + "\n")
