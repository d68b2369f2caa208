"""One view of the files in a folder or an archive."""

import functools
import os
import tarfile
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ..errors import UserError, describe
from .cache import cached


class SourceFile(NamedTuple):
    name: str
    """The path inside its folder or archive, with forward slashes."""
    location: str
    member: str | None = None

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name)

    def read(self) -> bytes:
        if self.member is None:
            return Path(self.location).read_bytes()
        return _zip(self.location, os.getpid(), os.stat(self.location).st_mtime_ns).read(self.member)

    def __str__(self) -> str:
        return self.location if self.member is None else f"{self.location}: {self.member}"


def list_files(source: Path) -> list[SourceFile]:
    """The files of a folder, a zip file or a tar file, by name, less hidden ones and macOS's extras."""
    if source.is_dir():
        files = list(_walk(str(source), "", (source.resolve(),)))
    elif not source.exists():
        raise UserError(f"{source} does not exist; check the path")
    elif zipfile.is_zipfile(source):
        members = _zip(str(source), os.getpid(), source.stat().st_mtime_ns).namelist()
        _refuse_escapes(source, members)
        files = [SourceFile(_tidy(member), str(source), member) for member in members if not member.endswith("/")]
        files = [file for file in files if not any(map(_is_junk, file.name.split("/")))]
    else:
        return list_files(_unpacked_tar(source))
    return sorted(files)


def stamp(*sources: Path | SourceFile) -> list[Any]:
    """What changes when any of these files, or a file in these folders, does: a cache key."""

    def locations() -> Iterator[str]:
        for source in sources:
            if isinstance(source, SourceFile):
                yield source.location
            elif source.is_dir():
                yield from (file.location for file in list_files(source))
            else:
                yield str(source)

    # ctime too: a copy that keeps its old mtime still changes that.
    statuses = ((location, os.stat(location)) for location in dict.fromkeys(locations()))
    return [(location, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for location, status in statuses]


def _walk(folder: str, prefix: str, parents: tuple[Path, ...]) -> Iterator[SourceFile]:
    for entry in os.scandir(folder):
        if _is_junk(entry.name):
            continue
        if not entry.is_dir():
            yield SourceFile(prefix + _tidy(entry.name), entry.path)
        elif (real := Path(entry.path).resolve()) not in parents:  # a link may lead back up
            yield from _walk(entry.path, f"{prefix}{_tidy(entry.name)}/", (*parents, real))


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).removeprefix("./")


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


@functools.lru_cache(maxsize=8)
def _zip(location: str, process: int, modified: int) -> zipfile.ZipFile:
    """Keyed by process as well, since forked readers would share one file position."""
    try:
        return zipfile.ZipFile(location)
    except zipfile.BadZipFile as error:
        raise UserError(f"{location} is a damaged zip file ({error}); delete it and get it again") from None


def _refuse_escapes(archive: Path, members: Iterable[str]) -> None:
    for member in members:
        name = _tidy(member)
        if name.startswith("/") or ".." in name.split("/"):
            raise UserError(f"{archive} holds '{member}', which would unpack outside its folder; get a clean copy")


def _unpacked_tar(archive: Path) -> Path:
    """Tar files have no random access, so they are unpacked into the cache."""

    def unpack(folder: Path) -> dict[str, str]:
        try:
            with tarfile.open(archive) as tar:
                _refuse_escapes(archive, tar.getnames())
                tar.extractall(folder / "files", filter="data")
        except tarfile.FilterError as error:
            raise UserError(f"{archive} would unpack outside its folder ({error}); get a clean copy") from None
        except (tarfile.TarError, EOFError) as error:
            raise UserError(
                f"{archive} is not a whole zip or tar file ({describe(error)}); delete it and get it again"
            ) from None
        return {"folder": str(folder / "files")}

    return Path(cached("unpacked", stamp(archive), unpack)["folder"])
