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
from .listing import CONTAINERS, some, split_in_name, words_of
from .masks import without_masks

UNREAD_PICTURES = (".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".dcm", ".jp2", ".jxl", ".svg", ".psd", ".exr")
# Label Studio's address for a local file, and its prefix for an uploaded one.
_EXPORTED = re.compile(r"^.*/local-files/\?d=|^(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-|(?<=\w)\?[^/]*$")
_OF_LISTS = re.compile(r"(?i)(annotation|label|list|split|csv|meta|metadata|manifest)s?")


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

    def __call__(self, text: str, folder: str = "", split: str = "", label: str = "") -> SourceFile | None:
        """The list's own `folder`, and then the picture's split and its label, choose between equals."""
        name = listed_name(text)
        path = posixpath.normpath(posixpath.join(folder, name))
        if path in self._by_name:
            return self._by_name[path]
        files = self._ending_in(name) or self._ending_in(_EXPORTED.sub("", unquote(name)))
        if len(files) > 1:
            files = [file for file in files if file not in self._masks] or files
            files = [file for file in files if file.name.startswith(f"{folder}/")] or files
            files = [file for file in files if split and split in _meanings(file)] or files
            if len({file.name.count("/") for file in files}) == 1:  # or else one of them lies in no class folder
                files = [file for file in files if label and label in _meanings(file)] or files
        if len(files) > 1:
            raise UserError(f"'{text}' could be {some([file.name for file in files])}; write more of its path")
        return files[0] if files else None

    def _ending_in(self, name: str) -> list[SourceFile]:
        known_ends, by_end_and_stem = self._index
        *folders, last = name.split("/")
        # A name whose folder exists is missing if it is not there, however many namesakes lie elsewhere.
        ends = ("/".join(folders[start:]) for start in range(len(folders)))
        end = next((end for end in ends if end in known_ends), "")
        has_suffix = is_picture(last) or last.lower().endswith(UNREAD_PICTURES)  # which may have been converted since
        stem = posixpath.splitext(last)[0] if has_suffix else last
        files = by_end_and_stem.get((end, stem.strip()), [])
        return [file for file in files if posixpath.basename(file.name) == last] or files

    @functools.cached_property
    def _index(self) -> tuple[set[str], dict[tuple[str, str], list[SourceFile]]]:
        """Every end of a folder's path, and the files by that and their stem."""
        files = defaultdict(list)
        for name, file in self._by_name.items():
            *folders, last = name.replace("\r", "\n").split("/")  # as a table gives it back
            for start in range(len(folders) + 1):
                files["/".join(folders[start:]), posixpath.splitext(last)[0].strip()].append(file)
        return {end for end, _ in files}, files

    @functools.cached_property
    def _masks(self) -> set[SourceFile]:
        return set(self._by_name.values()).difference(without_masks(list(self._by_name.values())))


def _meanings(file: SourceFile) -> set[str]:
    return {meaning for name in file.name.split("/")[:-1] for meaning in (name, split_in_name(name)[1])}


def _file_above(folder: str) -> Path | None:
    return next(filter(os.path.isfile, (Path(folder), *Path(folder).parents)), None)


class OnDisk:
    """Finds paths that are absolute or start at `folder`, which may lead into an archive, or else looks nearby."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._archives: dict[Path, dict[str, SourceFile]] = {}
        self._file_above = functools.cache(_file_above)

    def __call__(self, text: str, folder: str = "", split: str = "", label: str = "") -> SourceFile | None:
        return self.exactly(text) or self.exactly(text, self.folder.parent) or self._nearby(text, folder, split, label)

    def exactly(self, text: str, start: Path | None = None) -> SourceFile | None:
        name = listed_name(text)
        if name.startswith("file:///"):
            forms = [os.fsdecode(unquote_to_bytes(name.removeprefix("file:///" if os.name == "nt" else "file://")))]
        else:  # macOS writes accents in file names as separate characters
            forms = [name, unicodedata.normalize("NFD", name), "'" + name]
        places = [os.path.join(start or self.folder, form) for form in dict.fromkeys(forms) if not start or "/" in form]
        for place in filter(os.path.isfile, places):
            return SourceFile(name, place)
        return next(filter(None, map(self._member, places)), None)

    def _member(self, place: str) -> SourceFile | None:
        archive = self._file_above(os.path.dirname(place))
        if archive is None:
            return None
        if archive not in self._archives:
            members = list_files(archive) if is_archive(archive) else []
            self._archives[archive] = {file.name: file for file in members}
        return self._archives[archive].get(unicodedata.normalize("NFC", Path(place).relative_to(archive).as_posix()))

    @functools.cached_property
    def _nearby(self) -> Among:
        """Beneath the folder, and beside it too if it holds no picture or is named for lists."""
        pictures, is_of_lists = [], bool(_OF_LISTS.fullmatch(self.folder.name))
        with contextlib.suppress(OSError):
            pictures = list_pictures(self.folder)
            if is_of_lists or not pictures:
                beside = [
                    path for path in sorted(self.folder.parent.iterdir()) if path.is_dir() and path != self.folder
                ]
                named = list(filter(_is_of_pictures, beside))
                for folder in beside if is_of_lists and not named else named:
                    pictures += [file._replace(name=f"{folder.name}/{file.name}") for file in list_pictures(folder)]
        return Among(pictures)


def _is_of_pictures(folder: Path) -> bool:
    return not set(words_of(folder.name)).isdisjoint(CONTAINERS) or bool(split_in_name(folder.name)[1])
