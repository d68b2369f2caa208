"""The rows of a folder, an archive or a manifest: from its lists, its class folders, or both."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..sources.files import SourceFile, list_files
from ..sources.pictures import is_picture
from .class_folders import LAYOUTS, read_class_folders
from .columns import ONE_LABEL, lack_of_labels
from .exports import UnreadableTable
from .finding import Among, OnDisk
from .listing import Choices, Listing, Row, is_unlabelled, left_out, shared_folders, some, split_in_name
from .lists import (
    LIST_SUFFIXES,
    found_rows,
    is_named_as_list,
    names_one,
    possible_lists,
    read_list,
    split_of_name,
    with_places,
)
from .masks import without_masks
from .table_file import MissingColumns

UNREAD_PICTURES = (".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".dcm", ".jp2", ".jxl", ".svg", ".psd", ".exr")
MASKS = "being masks or overlays (keep=masks keeps them)"
_FOLDERS_ALONE = "layout=folders reads the folders alone"
Lists = dict[SourceFile, list[Row]]


def read_manifest(path: Path, choices: Choices) -> Listing:
    """With the lists of the other splits that lie beside it, unless it gives the split itself."""
    file, find = SourceFile(path.name, str(path)), OnDisk(path.parent)
    lists = {file: found_rows(file, read_list(file, choices), find, path.parent)}
    if not any(row.label for row in lists[file]):
        raise lack_of_labels(file)
    if not any(row.split for row in lists[file]) and choices.columns.get("split") != "none":
        beside = possible_lists([SourceFile(other.name, str(other)) for other in sorted(path.parent.iterdir())])
        for other in (other for other in beside if other != file and split_of_name(other)):
            if split_of_name(file) and _family(other) == _family(file):
                lists[other] = found_rows(other, _read_with_or_without_labels(other, choices), find, path.parent)
            elif not split_of_name(file):
                with contextlib.suppress(UserError):  # it may have nothing to do with these pictures
                    rows = [row._replace(label="") for row in read_list(other, Choices())]
                    listed = {row.file for row in lists[file]}
                    lists[other] = [row for row in found_rows(other, rows, find, path.parent) if row.file in listed]
    lists = {file: rows for file, rows in lists.items() if rows}
    rows = _merged(with_places(lists)[0]) if len(lists) > 1 else _merged(lists[file])
    pictures = set(without_masks([row.file for row in rows], choices.keep))
    notes = [f"The splits are read from {some([file.name for file in lists])}."] if len(lists) > 1 else []
    notes += left_out(MASKS, [row.file.name for row in rows if row.file not in pictures])
    return Listing(_named_by_folders([row for row in rows if row.file in pictures], lists), notes)


def _family(file: SourceFile) -> tuple[str, str]:
    return split_in_name(file.path.stem)[0], file.path.suffix


def _read_with_or_without_labels(file: SourceFile, choices: Choices) -> list[Row]:
    """A competition's list of test pictures lacks the column of labels."""
    with contextlib.suppress(MissingColumns):
        return read_list(file, choices)
    return read_list(file, Choices(columns={role: name for role, name in choices.columns.items() if role == "path"}))


def read_folder(root: Path, choices: Choices) -> Listing:
    files = list_files(root)
    everything = [file for file in files if is_picture(file.name)]
    pictures, notes = _set_aside(everything, choices)
    if not pictures:
        kinds = f" (only {_kinds(files)})" if files else ""
        advice = " ".join(notes) or _advice_to_convert(files).strip() or LAYOUTS
        raise UserError(f"{root} holds no pictures{kinds}; {advice}")
    lists, misfit = _lists_among(root, files, pictures, choices) if choices.layout in ("auto", "listed") else ({}, None)
    has_labels = any(row.label for rows in lists.values() for row in rows)
    if choices.layout == "listed" and not has_labels:
        raise misfit or UserError(f"{root} holds no list of labels; name one, or read it as ImageFolder:root=DIR")
    try:
        in_folders = read_class_folders(root, pictures, choices.layout)
        if len({row.label for row in in_folders.rows}) < 2:
            raise UserError(f"{root} holds one class, and a data set needs two classes or more; {LAYOUTS}")
    except UserError as error:
        if not has_labels:
            raise UserError(f"{misfit}. Or else: {error}" if misfit else str(error)) from None
        in_folders = Listing([], [])
    rows, read, domains = _with_lists(root, pictures, in_folders, lists, choices) if lists else in_folders
    if others := [file for file in files if not is_picture(file.name) and file not in lists]:
        notes.append(
            f"Files ignored, not being pictures of a known kind: {_kinds(others)}.{_advice_to_convert(others)}"
        )
    return Listing(rows, read + notes, domains)


def _set_aside(everything: list[SourceFile], choices: Choices) -> tuple[list[SourceFile], list[str]]:
    """The pictures that are no masks, and lie in no folder that stands for no class."""
    pictures = without_masks(everything, choices.keep)
    notes = left_out(MASKS, sorted(file.name for file in set(everything).difference(pictures)))
    folders = {name for file in pictures for name in file.name.split("/")[:-1]}
    for folder in sorted(name for name in folders if is_unlabelled(name, folders, choices)):
        inside = {file for file in pictures if folder in file.name.split("/")[:-1]}
        notes += left_out(f"lying in {folder} (keep={folder} makes that a class)", sorted(f.name for f in inside))
        pictures = [file for file in pictures if file not in inside]
    return pictures, notes


def _lists_among(
    root: Path, files: list[SourceFile], pictures: list[SourceFile], choices: Choices
) -> tuple[Lists, UserError | None]:
    """Those that name any of the pictures. Also gives what is wrong with one that seems meant to label them."""
    lists: Lists = {}
    misfit, find, kept = None, Among([file for file in files if is_picture(file.name)]), set(pictures)
    for file in possible_lists(files):
        try:
            if not (rows := read_list(file, choices)):
                continue
            if not any(row.label for row in rows):
                misfit = misfit or lack_of_labels(file)
            # A table of something else, such as the classes, names no picture at all.
            if any(names_one(row, find) for row in rows) or (is_named_as_list(file) and is_picture(rows[0].file.name)):
                lists[file] = [row for row in found_rows(file, rows, find, root) if row.file in kept]
        except UnreadableTable as error:
            misfit = error if is_named_as_list(file) or not misfit else misfit
            if not isinstance(error, MissingColumns) and is_named_as_list(file):
                raise UserError(f"{error}; or {_FOLDERS_ALONE}") from None
    return {file: rows for file, rows in lists.items() if rows}, misfit


def _with_lists(root: Path, pictures: list[SourceFile], in_folders: Listing, lists: Lists, choices: Choices) -> Listing:
    """Where the folders are the classes too, the lists add to what they say. Otherwise the lists alone count."""
    listed, domains = with_places(lists)
    listed = _named_by_folders(_merged(listed), lists)
    labelled, names = {row.file: row for row in listed if row.label}, some([file.name for file in lists])
    notes = [f"{'Labels' if labelled else 'Splits or units'} are read from {names}."]
    pairs = Counter((row.label, labelled[row.file].label) for row in in_folders.rows if row.file in labelled)
    usual = {folder: label for (folder, label), _ in reversed(pairs.most_common())}
    differing = sum(count for (folder, label), count in pairs.items() if usual[folder] != label)
    if choices.layout != "listed" and differing and not usual.keys().isdisjoint(usual.values()):
        raise UserError(
            f"{names} gives {differing:,} pictures another class than the rest of their folder; layout=listed follows "
            f"it, and {_FOLDERS_ALONE}"
        )
    are_classes = not differing and len(set(usual.values())) == len(usual) > 1
    if not labelled or (are_classes and choices.layout != "listed"):
        by_file = {row.file: row for row in listed}
        rows = [_overlaid(row, by_file.get(row.file), usual) for row in in_folders.rows]
        return Listing(rows, notes + in_folders.notes, domains or in_folders.domains)
    # Class folders may label the training pictures, beside a flat folder of held-out ones with a list.
    depth = len(shared_folders([pictures[0], pictures[-1]]))
    tops = {file.name.split("/")[depth] for file in labelled}
    rest = [file for file in pictures if file.name.split("/")[depth] not in tops]
    if rest and all(row.split != "train" for row in labelled.values()):
        with contextlib.suppress(UserError):
            more = read_class_folders(root, rest).rows
            if not {row.label for row in more}.isdisjoint(row.label for row in labelled.values()):
                listed = [*(row for row in listed if row.label), *more]
    unlisted = set(pictures).difference(row.file for row in listed)
    return Listing(listed, notes + left_out("being in no list", sorted(file.name for file in unlisted)), domains)


def _overlaid(row: Row, listed: Row | None, labels: dict[str, str]) -> Row:
    """What a list says of a picture in a class folder. Numbers take the folders' names."""
    label = row.label if all(map(str.isdecimal, labels.values())) else labels.get(row.label, row.label)
    if listed is None:
        return row._replace(label=label)
    return Row(row.file, label, listed.split or row.split, row.context or listed.context, listed.units + row.units)


def _merged(rows: Sequence[Row]) -> list[Row]:
    """One list may label a picture, and another give its split or its unit. One that lies in two splits is in both."""
    by_file: dict[tuple[str, str | None], list[Row]] = {}
    for row in rows:
        by_file.setdefault((row.file.location, row.file.member), []).append(row)
    merged = []
    for same in by_file.values():
        labelled = [row for row in same if row.label] or same[:1]
        if other := next((row for row in labelled if row.label != labelled[0].label), None):
            raise UserError(f"{labelled[0].place}, and {other.place}, give {other.file.name} two labels; {ONE_LABEL}")
        context, units = next((row.context for row in same if row.context), ""), sum((row.units for row in same), ())
        splits = dict.fromkeys(row.split for row in same if row.split) or {"": None}
        merged += [labelled[0]._replace(split=split, context=context, units=units) for split in splits]
    return merged


def _named_by_folders(rows: list[Row], lists: Lists) -> list[Row]:
    """The numbered classes of plain lists take their folders' names, if each has one folder name of its own."""
    pairs = {(row.label, row.file.path.parent.name) for row in rows if row.label}
    name_of = dict(pairs)
    is_plain = all(file.name.lower().endswith(LIST_SUFFIXES) for file in lists)
    if is_plain and len(pairs) == len(set(name_of.values()) - {""}) and all(map(str.isdecimal, name_of)):
        return [row._replace(label=name_of.get(row.label, "")) for row in rows]
    return rows


def _kinds(files: Sequence[SourceFile]) -> str:
    counts = Counter(file.path.suffix.lower() or "no extension" for file in files)
    return some([f"{count:,} {suffix}" for suffix, count in counts.most_common()])


def _advice_to_convert(files: Sequence[SourceFile]) -> str:
    suffixes = sorted({file.path.suffix.lower() for file in files}.intersection(UNREAD_PICTURES))
    return f" Convert the {some(suffixes)} files to PNG or JPEG to use them." if suffixes else ""
