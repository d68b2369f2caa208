"""One view of the files in a folder or an archive."""

import contextlib
import functools
import gzip
import lzma
import os
import shutil
import tarfile
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ..errors import UserError, describe
from .cache import cached
from .folders import cache_dir
from .pictures import is_picture

_BAD_COMPRESSION = (EOFError, zlib.error, lzma.LZMAError)


class DamagedMember(UserError, zipfile.BadZipFile):
    """One file of a zip file cannot be unpacked; the others may be whole."""


class SourceFile(NamedTuple):
    name: str
    """The path inside its folder or archive, with forward slashes."""
    location: str
    member: str | None = None

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name)

    def size(self) -> int:
        """In bytes, once unpacked."""
        return os.stat(self.location).st_size if self.member is None else self._zip().getinfo(self.member).file_size

    def read(self) -> bytes:
        try:
            return Path(self.location).read_bytes() if self.member is None else self._unpack(self.member)
        except MemoryError:
            raise UserError(f"{self} does not fit in memory ({self.size():,} bytes); shrink or remove it") from None

    def _zip(self) -> zipfile.ZipFile:
        return _zip(self.location, os.getpid(), os.stat(self.location).st_mtime_ns)

    def _unpack(self, member: str) -> bytes:
        archive = self._zip()
        about = archive.getinfo(member)
        try:
            with archive.open(about) as file:
                return file.read(about.file_size + 1)  # without a bound, it would inflate far beyond a false size
        except RuntimeError:  # which NotImplementedError is too
            cause = "a password" if about.flag_bits & 1 else "a compression that Python lacks, such as Deflate64"
            raise UserError(f"{self.location} was packed with {cause}; unpack it, and give the folder") from None
        except (zipfile.BadZipFile, ValueError, OSError, *_BAD_COMPRESSION) as error:
            if getattr(error, "errno", None):  # the disk's fault; bzip2's OSError has no number
                raise
            raise DamagedMember(f"{self} is damaged ({describe(error)}); get the zip file again") from error

    def __str__(self) -> str:
        return self.location if self.member is None else f"{self.location}: {self.member}"


class UnpackedFile(SourceFile):
    """A file of a tar file, as it lies in the cache."""

    archive: str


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
        files = [_unpacked(file, source) for file in list_files(_unpacked_tar(source))]
    return sorted(files)


def list_pictures(source: Path) -> list[SourceFile]:
    return [file for file in list_files(source) if is_picture(file.name)]


def first_present(folder: Path, names: Iterable[str]) -> Path | None:
    """A folder without files does not count. A failed download leaves one, and to macOS `pacs` is also `PACS`."""
    paths = (folder / name for name in names)
    return next((path for path in paths if path.is_file() or (path.is_dir() and any(_walk(str(path), "", ())))), None)


def is_archive(path: Path) -> bool:
    """By its name too, so that a damaged one is reported as such."""
    by_name = path.name.lower().endswith((".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"))
    return path.is_file() and (by_name or zipfile.is_zipfile(path))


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
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise UserError(f"{location} is a damaged zip file ({error}); delete it and get it again") from None


def _refuse_escapes(archive: Path, members: Iterable[str]) -> None:
    for member in members:
        name = _tidy(member)
        if name.startswith("/") or os.path.splitdrive(name)[0] or ".." in name.split("/"):
            raise UserError(f"{archive} holds '{member}', which would unpack outside its folder; get a clean copy")


def _unpacked(file: SourceFile, archive: Path) -> SourceFile:
    unpacked = UnpackedFile(*file)
    unpacked.archive = str(archive)
    return unpacked


def _unpacked_tar(archive: Path) -> Path:
    """Tar files have no random access, so they are unpacked into the cache."""

    def unpack(folder: Path) -> dict[str, str]:
        try:
            with tarfile.open(archive) as tar:
                _refuse_escapes(archive, tar.getnames())
                _refuse_cut(tar)
                _refuse_too_large(archive, tar, folder)
                _extract(archive, tar, folder.resolve() / "files")
        except (tarfile.TarError, gzip.BadGzipFile, KeyError, FileExistsError, *_BAD_COMPRESSION) as error:
            raise UserError(
                f"{archive} is not a whole zip or tar file ({describe(error)}); delete it and get it again"
            ) from None
        return {"entry": folder.name}

    return cache_dir() / cached("unpacked", stamp(archive), unpack)["entry"] / "files"


def _extract(archive: Path, tar: tarfile.TarFile, root: Path) -> None:
    """Python has no safe `extractall` before 3.11.4. Symbolic links come last, so nothing is written through one."""
    root.mkdir()
    links = {}
    for member in (member for member in tar if not member.isdir()):
        path = root / member.name
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.issym():
            links[path] = member.linkname
        elif member.islnk():
            _refuse_escapes(archive, [member.linkname])
            with contextlib.suppress(FileExistsError):  # tar packs a file that is named twice as a link to itself
                path.hardlink_to(root / tar.getmember(member.linkname).name)
        elif member.isfile():
            tar.makefile(member, str(path))
        else:
            raise UserError(f"{archive} holds a pipe or a device ({member.name}); pack it again without that")
    for path, target in links.items():
        path.symlink_to(target)
    for path in links:
        if not Path(os.path.realpath(path)).is_relative_to(root):
            raise UserError(f"{archive} holds the link '{path.name}', which leads outside its folder; get a clean copy")


def _refuse_cut(tar: tarfile.TarFile) -> None:
    """`tarfile` takes a cut or damaged header for the end, and stops before a compressed file's checksum."""
    assert tar.fileobj is not None
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError(f"it breaks off after {len(tar.getmembers()):,} files")
    while tar.fileobj.read(1 << 20):
        pass


def _refuse_too_large(archive: Path, tar: tarfile.TarFile, folder: Path) -> None:
    needed, free = sum(member.size for member in tar.getmembers()), shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"{archive} unpacks to {needed:,} bytes, and {folder.parent} has {free:,} free. Free some space, or set "
            "CAGL_CACHE_DIR"
        )
