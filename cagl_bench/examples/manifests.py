"""The rows of a manifest, and what the lists beside it add."""

import contextlib
import os
import re
from pathlib import Path

from ..errors import UserError
from ..sources.files import SourceFile
from .columns import lack_of_labels
from .finding import OnDisk
from .listing import SPLIT_NAMES, Choices, Listing, Row, left_out, some, split_in_name
from .lists import (
    LIST_SUFFIXES,
    Lists,
    found_rows,
    merged,
    named_by_folders,
    possible_lists,
    read_list,
    split_of_name,
    with_places,
)
from .masks import MASKS, without_masks
from .table_file import MissingColumns

_OF_DETAILS = re.compile(r"(?i)split|partition|meta|patient|subject")


def read_manifest(path: Path, choices: Choices) -> Listing:
    """With what the lists beside it add: the other splits, or the splits and units of its own pictures."""
    file, find = SourceFile(path.name, str(path)), OnDisk(path.parent)
    own = read_list(file, choices)
    lists = {file: found_rows(file, own, find, path.parent)}
    needs_split = not any(row.split for row in own) and choices.columns.get("split") != "none"
    beside = possible_lists([SourceFile(other.name, str(other)) for other in sorted(path.parent.iterdir())])
    if needs_split:
        lists = _with_other_splits(path, lists[file], beside, choices)
    for other in beside:
        gives_split = needs_split and split_of_name(other) and not split_of_name(file)
        if other != file and (gives_split or (_OF_DETAILS.search(other.name) and not split_of_name(other))):
            with contextlib.suppress(UserError):  # it may have nothing to do with these pictures
                lists[other] = _details(other, find, lists, needs_split)
    lists = {file: rows for file, rows in lists.items() if rows}
    rows = merged(with_places(lists)[0] if len(lists) > 1 else next(iter(lists.values()), []))
    if not any(row.label for row in own):
        rows = _labelled_by_folders(file, own, rows)
    pictures = set(without_masks([row.file for row in rows], choices.keep))
    notes = [f"Splits or units are read from {some([file.name for file in lists])}."] if len(lists) > 1 else []
    notes += left_out(MASKS, [row.file.name for row in rows if row.file not in pictures])
    return Listing(named_by_folders([row for row in rows if row.file in pictures], lists), notes)


def _with_other_splits(path: Path, own: list[Row], beside: list[SourceFile], choices: Choices) -> Lists:
    """As test.csv goes with train.csv, or test/labels.csv with train/labels.csv."""
    file, family = SourceFile(path.name, str(path)), []
    if split_of_name(file):
        family = [other for other in beside if split_of_name(other) and _family(other) == _family(file)]
        # Of several folds, train1.txt goes with test1.txt.
        fold = [other for other in family if re.findall(r"\d+", other.name) == re.findall(r"\d+", file.name)]
        family = fold if len(fold) > 1 else family
    elif path.parent.name.lower() in SPLIT_NAMES:
        splits = [folder for folder in sorted(path.parent.parent.iterdir()) if folder.name.lower() in SPLIT_NAMES]
        family = [SourceFile(f"{folder.name}/{path.name}", str(folder / path.name)) for folder in splits]
        family = [other for other in family if os.path.isfile(other.location)]
    if len(family) < 2:
        return {file: own}
    lists = {}
    for other in family:
        folder = Path(other.location).parent
        is_own = other.location == file.location
        lists[other] = own if is_own else found_rows(other, _perhaps_unlabelled(other, choices), OnDisk(folder), folder)
    return lists


def _details(file: SourceFile, find: OnDisk, lists: Lists, needs_split: bool) -> list[Row]:
    """The splits and units that another list gives to the listed pictures. A manifest in its own right gives none."""
    rows = read_list(file, Choices())
    if any(row.label for row in rows) and not split_of_name(file):
        return []
    rows = [row._replace(label="", context="", split=row.split if needs_split else "") for row in rows]
    rows = [row for row in rows if row.split or row.units or split_of_name(file)]
    listed = {row.file for others in lists.values() for row in others}
    return [row for row in found_rows(file, rows, find, find.folder) if row.file in listed]


def _labelled_by_folders(file: SourceFile, written: list[Row], rows: list[Row]) -> list[Row]:
    """For the list of a split whose lines are only names, such as `ant/1`."""
    is_of_classes = split_of_name(file) and all(row.file.name.count("/") == 1 for row in written)
    if not (is_of_classes and file.name.endswith(LIST_SUFFIXES) and len({r.file.path.parent for r in rows}) > 1):
        raise lack_of_labels(file)
    return [row._replace(label=row.file.path.parent.name) for row in rows]


def _family(file: SourceFile) -> tuple[str, bool]:
    return split_in_name(file.path.stem)[0], file.name.lower().endswith(LIST_SUFFIXES)


def _perhaps_unlabelled(file: SourceFile, choices: Choices) -> list[Row]:
    """A competition's list of test pictures lacks the column of labels."""
    with contextlib.suppress(MissingColumns):
        return read_list(file, choices)
    return read_list(file, Choices(columns={role: name for role, name in choices.columns.items() if role == "path"}))
