"""From a path that a list gives to the file that it means, and back."""

import functools
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote_to_bytes

from ..sources.files import SourceFile, UnpackedFile, is_archive, list_files


def manifest_path(file: SourceFile) -> str:
    """An absolute path that `OnDisk` finds: `/data/a.png`, or `/data/set.zip/cats/a.png` inside an archive.

    One that a table would change, by trimming it or the like, becomes a `file://` address.
    """
    archive = file.archive if isinstance(file, UnpackedFile) else file.member and file.location
    path = Path(archive, file.name).absolute() if archive else Path(file.location).absolute()
    text = path.as_posix()
    return text if text.isprintable() and text == listed_name(unicodedata.normalize("NFC", text)) else path.as_uri()


def listed_name(text: str) -> str:
    return text.strip().replace("\\", "/").removeprefix("./")


class OnDisk:
    """Finds paths that are absolute or start at `folder`. They may lead into a zip or tar file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._archives: dict[Path, dict[str, SourceFile]] = {}

    def __call__(self, text: str) -> SourceFile | None:
        name = listed_name(text)
        if name.startswith("file:///"):
            forms = [os.fsdecode(unquote_to_bytes(name.removeprefix("file:///" if os.name == "nt" else "file://")))]
        else:  # macOS writes accents in file names as separate characters
            forms = [name, unicodedata.normalize("NFD", name), "'" + name]
        places = [os.path.join(self.folder, form) for form in forms]
        if location := next(filter(os.path.isfile, places), None):
            return SourceFile(name, location)
        return next(filter(None, (self._member(Path(place)) for place in places)), None)

    def _member(self, path: Path) -> SourceFile | None:
        archive = next(filter(os.path.isfile, path.parents), None)
        if archive is None:
            return None
        if archive not in self._archives:
            members = list_files(archive) if is_archive(archive) else []
            self._archives[archive] = {file.name: file for file in members}
        return self._archives[archive].get(unicodedata.normalize("NFC", path.relative_to(archive).as_posix()))


class Among:
    """Finds paths among the files of one folder or archive."""

    def __init__(self, files: Sequence[SourceFile]) -> None:
        self._by_name = {file.name: file for file in files}

    @functools.cached_property
    def _by_last_name(self) -> dict[str, list[SourceFile]]:
        found = defaultdict(list)
        for name, file in self._by_name.items():
            found[posixpath.basename(name)].append(file)
        return found

    def find(self, text: str, listed_in: SourceFile) -> SourceFile | None:
        """From the list's own folder or one above it, or else the only file whose path ends alike."""
        name = listed_name(text)
        for folder in listed_in.path.parents:
            if file := self._by_name.get(posixpath.normpath(f"{folder}/{name}")):
                return file
        namesakes = self._by_last_name.get(posixpath.basename(name), ())
        ending = [file for file in namesakes if file.name.endswith(f"/{name}") or name.endswith(f"/{file.name}")]
        return ending[0] if len(ending) == 1 else None
