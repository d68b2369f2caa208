"""The picture files that a user's folders, archives, lists and paths stand for."""

import csv
import io
import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

from ..errors import UserError
from ..messages import say
from ..pictures.listing import some
from ..sources.files import SourceFile, list_files
from ..sources.pictures import is_picture

Location = str | os.PathLike[str]
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz")
LIST_SUFFIXES = (".txt", ".csv")


def find_pictures(pictures: Location | Iterable[Location]) -> list[SourceFile]:
    """In the order given, and by name within a folder. Each `name` is the path as the user would write it."""
    places = [pictures] if isinstance(pictures, str | os.PathLike) else pictures
    return [file for place in places for file in _pictures_at(os.path.expanduser(place))]


def _pictures_at(place: str) -> list[SourceFile]:
    if not os.path.isdir(place) and is_picture(place):
        return [SourceFile(place, os.path.abspath(place))]  # if it is missing, its row says so
    if not os.path.exists(place):
        raise UserError(f"'{place}' does not exist; check the path")
    if os.path.isdir(place) or place.lower().endswith(ARCHIVE_SUFFIXES):
        return _inside(place)
    if place.lower().endswith(LIST_SUFFIXES):
        return _listed(Path(place))
    if os.path.isfile(place) and zipfile.is_zipfile(place):
        return _inside(place)
    return [SourceFile(place, os.path.abspath(place))]


def _inside(place: str) -> list[SourceFile]:
    root = Path(place).absolute()
    files = list_files(root)
    others = [file.name for file in files if not is_picture(file.name)]
    if len(others) == len(files):
        raise UserError(f"{place} holds no pictures ({some(others) or 'it is empty'}); give a folder that has some")
    if others:
        say(f"Files of {place} that are not named like pictures, and are left out: {len(others):,} ({some(others)}).")
    # A listing tidies names, and only the name on disk opens the file.
    is_folder = root.is_dir()
    return [
        file._replace(name=os.path.join(place, os.path.relpath(file.location, root) if is_folder else file.name))
        for file in files
        if is_picture(file.name)
    ]


def _listed(file: Path) -> list[SourceFile]:
    """As in a manifest, paths start from the list's own folder."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        names = _path_column(file, text) if file.suffix.lower() == ".csv" else text.split("\n")
    except (UnicodeDecodeError, csv.Error) as error:
        raise UserError(f"cannot read the list {file} ({error}); save it as UTF-8, with one picture a line") from None
    names = [name.strip() for name in names if name.strip()]
    if not names:
        raise UserError(f"{file} lists no pictures; write one path a line")
    return [SourceFile(name, os.path.abspath(file.parent / os.path.expanduser(name))) for name in names]


def _path_column(file: Path, text: str) -> list[str]:
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        header = [cell.strip(' "').lower() for cell in text.partition("\n")[0].split(delimiter)]
        if "path" in header:
            column = header.index("path")
            return [row[column] for row in rows if len(row) > column][1:]
    raise UserError(f"{file} has no column 'path'; add that header, or give a .txt file with one path a line")
