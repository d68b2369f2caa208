"""From a path that a list gives to the file that it means, and back."""

import contextlib
import functools
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

from ..errors import UserError
from ..sources.files import SourceFile, UnpackedFile, is_archive, list_files, list_pictures
from ..sources.pictures import is_picture
from .listing import CONTAINERS, plain_name, some, split_in_name
from .masks import without_masks

# Label Studio's address for a local file, and its prefix for an uploaded one.
_EXPORTED = re.compile(r"^.*/local-files/\?d=|^(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-|(?<=\w)\?[^/]*$")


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


class Among:
    """Matches a name to one of these pictures by the longest end of its path, with or without its extension."""

    def __init__(self, pictures: Sequence[SourceFile]) -> None:
        self._by_name = {file.name: file for file in pictures}

    def __call__(self, text: str, folder: str = "", hints: Sequence[str] = ()) -> SourceFile | None:
        """The list's own `folder`, and then the `hints`, such as its split and its label, choose between equals."""
        name = listed_name(text)
        if file := self._by_name.get(posixpath.normpath(posixpath.join(folder, name))):
            return file
        files = self._ending_in(name) or self._ending_in(_EXPORTED.sub("", unquote(name)))
        files = [file for file in files if file.name.startswith(f"{folder}/")] or files
        for hint in hints if len(files) > 1 else ():
            files = [file for file in files if hint and hint in _meanings(file)] or files
        if len(files) > 1 and len(files := [file for file in files if file not in self._masks] or files) > 1:
            raise UserError(f"'{text}' could be {some([file.name for file in files])}; write more of its path")
        return files[0] if files else None

    def _ending_in(self, name: str) -> list[SourceFile]:
        *folders, last = name.split("/")
        # A name whose folder exists is missing if it is not there, however many namesakes lie elsewhere.
        ends = ("/".join(folders[start:]) for start in range(len(folders)))
        end = next((end for end in ends if end in self._index[0]), "")
        stem = posixpath.splitext(last)[0] if is_picture(last) else last
        files = self._index[1].get((end, stem), [])
        return [file for file in files if file.path.name == last] or files

    @functools.cached_property
    def _index(self) -> tuple[set[str], dict[tuple[str, str], list[SourceFile]]]:
        """Every end of a folder's path, and the files by that and their stem."""
        files = defaultdict(list)
        for name, file in self._by_name.items():
            *folders, last = name.split("/")
            for start in range(len(folders) + 1):
                files["/".join(folders[start:]), posixpath.splitext(last)[0]].append(file)
        return {end for end, _ in files}, files

    @functools.cached_property
    def _masks(self) -> set[SourceFile]:
        return set(self._by_name.values()).difference(without_masks(list(self._by_name.values())))


def _meanings(file: SourceFile) -> set[str]:
    return {meaning for name in file.name.split("/")[:-1] for meaning in (name, split_in_name(name)[1])}


class OnDisk:
    """Finds paths that are absolute or start at `folder`, which may lead into an archive, or else looks nearby."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._archives: dict[Path, dict[str, SourceFile]] = {}

    def __call__(self, text: str, folder: str = "", hints: Sequence[str] = ()) -> SourceFile | None:
        return self.exactly(text) or self.exactly(text, self.folder.parent) or self._nearby(text, folder, hints)

    def exactly(self, text: str, start: Path | None = None) -> SourceFile | None:
        name = listed_name(text)
        if name.startswith("file:///"):
            forms = [os.fsdecode(unquote_to_bytes(name.removeprefix("file:///" if os.name == "nt" else "file://")))]
        else:  # macOS writes accents in file names as separate characters
            forms = [name, unicodedata.normalize("NFD", name), "'" + name]
        places = [os.path.join(start or self.folder, form) for form in forms if not start or "/" in form]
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

    @functools.cached_property
    def _nearby(self) -> Among:
        """Beneath the folder or, if it holds no picture, in the folders beside it that are named for pictures."""
        pictures = []
        with contextlib.suppress(OSError):
            pictures = list_pictures(self.folder)
            for beside in () if pictures else sorted(self.folder.parent.iterdir()):
                is_named = set(plain_name(beside.name).split()) & {*CONTAINERS} or split_in_name(beside.name)[1]
                if is_named and beside.is_dir():
                    pictures += [file._replace(name=f"{beside.name}/{file.name}") for file in list_pictures(beside)]
        return Among(pictures)
