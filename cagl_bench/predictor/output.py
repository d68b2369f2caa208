"""Writing to a path that the user names, without ever replacing a file of theirs."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..atomic import replacing
from ..errors import UserError

IsOwn = Callable[[IO[bytes]], bool]
FORMATS = (".csv", ".tsv", ".xlsx", ".xls", ".json", ".jsonl", ".parquet", ".onnx", ".pt", ".pth", ".safetensors")


def check_suffix(path: Path, suffix: str) -> None:
    """Any name will do, unless it promises another format."""
    if path.suffix.lower() in FORMATS and path.suffix.lower() != suffix:
        raise UserError(f"{path} would hold {suffix[1:].upper()}, the only format written; name it {path.stem}{suffix}")


def check_free(path: Path, is_own: IsOwn) -> None:
    """An empty file, as `mktemp` makes, holds nothing to lose."""
    if not os.path.lexists(path):
        return
    if path.is_file() and not path.is_symlink():
        with path.open("rb") as file:
            if not path.stat().st_size or is_own(file):
                return
    raise UserError(f"{path} exists, and is not a file that `predict` wrote; move it, or give another name")


@contextmanager
def writing(path: Path, is_own: IsOwn) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, even if two commands write it at once."""
    check_free(path, is_own)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".cagl-", dir=path.parent)
    except OSError as error:
        raise UserError(f"cannot write {path} ({error.strerror}); give a name in another folder") from None
    with scratch as folder:
        with replacing(Path(folder, "whole")) as file:
            yield file
        check_free(path, is_own)
        os.replace(Path(folder, "whole"), path)
