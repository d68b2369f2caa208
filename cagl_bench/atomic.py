"""Writing files so that readers see the old content or the new, never half of it, and locks between writers."""

import errno
import functools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from .errors import UserError

if TYPE_CHECKING:
    import filelock


@functools.cache
def _kernel_lock() -> "type[filelock.BaseFileLock]":
    """Made on first use: filelock is slow to import, and reading finished runs takes no lock."""
    import filelock

    class KernelLock(filelock.FileLock):
        def acquire(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return super().acquire(*args, **kwargs)
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    raise
                raise UserError(
                    f"the file system of {Path(self.lock_file).parent} has no file locks (flock); use a folder on "
                    "another one, or have it mounted with locks"
                ) from None

    return KernelLock


def file_lock(path: Path | str, timeout: float = -1) -> "filelock.BaseFileLock":
    """A lock that ends with its process. filelock would otherwise fall back to a marker file, which outlives a kill.

    Entering it raises `filelock.Timeout` if another process still holds it after `timeout` seconds.
    """
    return _kernel_lock()(path, timeout=timeout, fallback_to_soft=False)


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
