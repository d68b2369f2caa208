"""Writing into a folder that the user names, without replacing a file that they wrote or edited.

The folder's `LEDGER` has a line for each file that a command wrote there. Lines are only ever added, so that it needs
no lock, and a writer that is killed leaves both the old file and the new one known.
"""

import contextlib
import hashlib
import itertools
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..atomic import replacing
from ..errors import UserError
from ..messages import say
from .own_files import kept_name

LEDGER = ".cagl-checksums"
_CHECKSUMS_IN_PNG = re.compile(rb"(?s).{4}tEXtcagl-bench\0(?:[0-9a-f]{64} )+.{4}")


class OutputKind(NamedTuple):
    command: str
    """A command replaces its own files, and not another's."""
    advice: str
    """How to write elsewhere."""
    earlier_ledger: str = ""
    """The file in which folders without a `LEDGER` keep the checksums. It may name the output's `{stem}`."""


def check_owned(kind: OutputKind, folder: Path, names: Sequence[str] = ()) -> None:
    """Refuses what `write_owned` would. Call it before the work, so that none is wasted."""
    for parent in {folder, *((folder / name).parent for name in names)}:
        nearest = next(path for path in (parent, *parent.absolute().parents) if os.path.exists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise UserError(f"cannot write to {parent}, as {nearest} is not a writable folder; {kind.advice}")
    for name in names:
        if not _is_replaceable(kind, folder, name):
            raise UserError(
                f"{folder / name} was edited, or `{kind.command}` did not write it; move it, or {kind.advice}"
            )


@contextlib.contextmanager
def write_owned(kind: OutputKind, folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Gives a scratch folder in which to write these files. Once all are whole, they take their places in order."""
    try:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".cagl-", dir=folder) as scratch:
            yield Path(scratch)
            for name in names:
                with open(Path(scratch, name), "r+b") as file:
                    os.fsync(file.fileno())
            _record(kind, folder, {name: Path(scratch, name) for name in names})
            check_owned(kind, folder, names)
            for name in names:
                os.replace(Path(scratch, name), folder / name)
    except OSError as error:
        raise UserError(f"cannot write to {folder} ({error.strerror}); {kind.advice}") from None


def write_numbered(
    kind: OutputKind, folder: Path, stem: str, contents: Mapping[str, bytes], taken: Collection[Path] = ()
) -> list[Path]:
    """Writes STEM + suffix for each of `contents`. Where a file is in the way, or `taken`, the stem gets a number."""
    check_owned(kind, folder)
    for numbered in itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2))):
        files = {numbered + suffix: content for suffix, content in contents.items()}
        kept = [name for name, content in files.items() if not _is_replaceable(kind, folder, name, content)]
        if kept:
            say(f"keeping {folder / kept[0]}, which was edited, or which `{kind.command}` did not write")
        elif not any(folder / name in taken for name in files):
            break
    with write_owned(kind, folder, list(files)) as scratch:
        for name, content in files.items():
            (scratch / name).write_bytes(content)
    return [folder / name for name in files]


def adopt(kind: OutputKind, folder: Path, name: str, successor: Path) -> None:
    """Lets `successor` replace a file that came without its ledger. It may hold a user's edit, so a copy stays."""
    path = folder / name
    is_unknown = path.is_file() and not path.is_symlink() and _line(kind, name, b"") not in _content(folder / LEDGER)
    if is_unknown and _checksum(path) != _checksum(successor):
        with replacing(kept := kept_name(path)) as copy:
            copy.write(path.read_bytes())
        say(f"{path} has no checksum to show that nobody edited it; its earlier content is kept as {kept.name}")
        _record(kind, folder, {name: path})


def _record(kind: OutputKind, folder: Path, files: Mapping[str, Path]) -> None:
    """From now on, the content of each of these files counts as the command's own under that name."""
    known = _content(folder / LEDGER)
    lines = [_line(kind, name, _checksum(path)) for name, path in files.items()]
    if not (folder / LEDGER).is_symlink():
        # In a shared folder the ledger may be another user's. The files are then merely never replaced.
        with contextlib.suppress(PermissionError), open(folder / LEDGER, "ab") as ledger:
            ledger.write(b"".join(line for line in lines if line not in known))


def _is_replaceable(kind: OutputKind, folder: Path, name: str, new_content: bytes = b"") -> bool:
    path = folder / name
    if not os.path.lexists(path):
        return True
    if os.path.islink(path) or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    checksum = _checksum(path)
    # An empty file, as `mktemp` makes, holds nothing to lose, and nor does one that would stay as it is.
    if not path.stat().st_size or checksum == hashlib.sha256(new_content).hexdigest().encode():
        return True
    earlier = _content(folder / kind.earlier_ledger.format(stem=path.stem))
    return _line(kind, name, checksum) in _content(folder / LEDGER) or checksum in earlier


def _line(kind: OutputKind, name: str, checksum: bytes) -> bytes:
    return checksum + os.fsencode(f" {kind.command} {name}\n")


def _checksum(path: Path) -> bytes:
    if path.suffix == ".png":  # one that serves as an earlier ledger could not count its own list
        return hashlib.sha256(_CHECKSUMS_IN_PNG.sub(b"", path.read_bytes())).hexdigest().encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def _content(path: Path) -> bytes:
    return path.read_bytes() if os.path.isfile(path) and os.access(path, os.R_OK) else b""
