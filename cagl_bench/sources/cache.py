"""Arrays that are built once and then memory-mapped by every worker."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic import file_lock, write_json
from ..errors import UserError
from ..hashing import digest
from ..messages import say
from .folders import cache_dir

INDEX = "index.json"


def cached(name: str, key: Any, build: Callable[[Path], Mapping[str, Any]]) -> dict[str, Any]:
    """The values that `build` gives for this `key`, which must be JSON data holding all that they depend on.

    Arrays come back memory-mapped; other values must be JSON data. An array too large for memory can be written
    as NAME.npy into the folder that `build` is given. An entry that has lost any file is built again.
    """
    folder = cache_dir() / f"{name}-{digest(key)}"
    if (values := _open(folder)) is not None:
        return values
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(f"{folder}.lock"):
            if _open(folder) is None:
                _build(folder, build)
    except OSError as error:
        raise UserError(
            f"cannot build the cache {folder}: {error}. Free some space, or set CAGL_CACHE_DIR to a folder "
            "that you can write to"
        ) from None
    values = _open(folder)
    assert values is not None
    return values


def _build(folder: Path, build: Callable[[Path], Mapping[str, Any]]) -> None:
    if folder.exists():
        say(f"rebuilding the incomplete cache {folder}")
        shutil.rmtree(folder)
    folder.mkdir()
    try:
        values = {}
        for name, value in build(folder).items():
            if isinstance(value, np.ndarray):
                np.save(folder / f"{name}.npy", np.ascontiguousarray(value))
            else:
                values[name] = value
        arrays = {}
        for path in folder.glob("*.npy"):
            with path.open("r+b") as file:  # Windows refuses fsync on a read-only handle
                os.fsync(file.fileno())
                arrays[path.stem] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        paths = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
        sizes = {path.relative_to(folder).as_posix(): path.lstat().st_size for path in paths}
        write_json(folder / INDEX, {"arrays": arrays, "values": values, "sizes": sizes})  # last: it marks it as whole
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _open(folder: Path) -> dict[str, Any] | None:
    try:
        index = json.loads((folder / INDEX).read_bytes())
        values = index["values"]
        if any(os.lstat(os.path.join(folder, name)).st_size != size for name, size in index["sizes"].items()):
            return None
        for name, content_digest in index["arrays"].items():
            values[name] = np.load(folder / f"{name}.npy", mmap_mode="r")
            values[name].content_digest = content_digest
    except (OSError, ValueError, EOFError, LookupError, TypeError):
        return None
    return values


def array_digest(array: np.ndarray) -> str:
    """A hash of the content. A whole cached array knows its own, so opening a data set never reads its pixels."""
    if known := getattr(array, "content_digest", None):
        return known
    return digest(array.shape, str(array.dtype), hashlib.sha256(np.ascontiguousarray(array).data).hexdigest())
