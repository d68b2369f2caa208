"""The rows of a folder, an archive or a manifest: from its lists, its class folders, or both."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..sources.files import SourceFile, list_files
from ..sources.pictures import is_picture
from .class_folders import LAYOUTS, read_class_folders
from .columns import ONE_LABEL, lack_of_labels
from .finding import Among, OnDisk
from .listing import Choices, Listing, Row, is_unlabelled, left_out, some, split_in_name
from .table_file import MissingColumns
from .lists import LIST_SUFFIXES, found_rows, is_named_as_list, possible_lists, read_list, split_of_name, with_places
from .masks import without_masks

UNREAD_PICTURES = (".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".dcm", ".jp2", ".jxl", ".svg", ".psd", ".exr")
MASKS = "being masks or overlays (keep=masks keeps them)"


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
    if not everything:
        kinds = f" (only {_kinds(files)})" if files else ""
        raise UserError(f"{root} holds no pictures{kinds}; {_advice_to_convert(files).strip() or LAYOUTS}")
    pictures = without_masks(everything, choices.keep)
    aside = {MASKS: set(everything).difference(pictures)}
    folders = {name for file in pictures for name in file.name.split("/")[:-1]}
    unlabelled = {name for name in folders if is_unlabelled(name, folders, choices)}
    reason = f"lying in {some(sorted(unlabelled))} (keep=NAME makes it a class)"
    aside[reason] = {file for file in pictures if not unlabelled.isdisjoint(file.name.split("/")[:-1])}
    pictures = [file for file in pictures if file not in aside[reason]]
    if not pictures:
        raise UserError(f"{root} holds no pictures but those {reason}; {LAYOUTS}")
    lists, failures = dict[SourceFile, list[Row]](), dict[SourceFile, UserError]()
    find, kept = Among(everything), set(pictures)
    for file in possible_lists(files) if choices.layout in ("auto", "listed") else ():
        try:
            if rows := [row for row in found_rows(file, read_list(file, choices), find, root) if row.file in kept]:
                lists[file] = rows
        except UserError as error:
            if is_named_as_list(file) or not isinstance(error, MissingColumns):
                failures[file] = error
    rows, notes, domains = _from_lists_and_folders(root, pictures, lists, failures, choices)
    notes += [note for reason, those in aside.items() for note in left_out(reason, sorted(f.name for f in those))]
    if others := [file for file in files if not is_picture(file.name) and file not in lists]:
        notes.append(f"Files ignored, not being pictures of a known kind: {_kinds(others)}.{_advice_to_convert(others)}")
    return Listing(rows, notes, domains)


def _from_lists_and_folders(
    root: Path,
    pictures: list[SourceFile],
    lists: dict[SourceFile, list[Row]],
    failures: dict[SourceFile, UserError],
    choices: Choices,
) -> Listing:
    listed, domains = with_places(lists)
    listed = _named_by_folders(_merged(listed), lists)
    labelled = {row.file: row for row in listed if row.label}
    names, ignore_them = some([file.name for file in lists or failures]), "layout=folders reads the folders alone"
    if choices.layout == "listed" and not labelled and not failures:
        raise UserError(f"{root} holds no list of its pictures' labels; name one, or read ImageFolder:root=DIR")
    # Class folders may label what no list does, as they do the training pictures beside a flat folder with a list.
    tops = {file.name.split("/")[_shared_depth(pictures[0], pictures[-1])] for file in labelled}
    rest = [file for file in pictures if file.name.split("/")[_shared_depth(pictures[0], pictures[-1])] not in tops]
    try:
        in_folders = read_class_folders(root, pictures, "auto" if choices.layout == "listed" else choices.layout)
        fault = None if len({row.label for row in in_folders.rows}) > 1 else UserError(f"{root} has one class; {LAYOUTS}")
    except UserError as error:
        in_folders, fault = Listing([], []), error
    for error in failures.values():
        if choices.layout == "listed" or not isinstance(error, MissingColumns) or (fault and not labelled):
            raise UserError(f"{error}. Or else: {fault}" if fault and isinstance(error, MissingColumns) else f"{error}" if fault else f"{error}; or {ignore_them}")
    if not labelled and fault:
        raise UserError(f"{lack_of_labels(next(iter(lists)))}. Or else: {fault}") if lists else fault
    pairs = Counter((row.label, labelled[row.file].label) for row in in_folders.rows if row.file in labelled)
    notes = [f"{'Labels are' if labelled else 'Splits or units are'} read from {names}."] if lists else []
    usual = {folder: label for (folder, label), _ in reversed(pairs.most_common())}
    differing = sum(count for (folder, label), count in pairs.items() if usual[folder] != label)
    if differing and not usual.keys().isdisjoint(usual.values()) and choices.layout != "listed":
        raise UserError(
            f"{names} gives {differing:,} pictures another class than the rest of their folder; layout=listed "
            f"follows it, and {ignore_them}"
        )
    are_classes = len(set(usual.values())) == len(usual) > 1 and not differing
    if not labelled or (are_classes and choices.layout != "listed"):
        by_file = {row.file: row for row in listed}
        rows = [_overlaid(row, by_file.get(row.file), usual) for row in in_folders.rows]
        return Listing(rows, notes + in_folders.notes, domains or in_folders.domains)
    if rest and choices.layout != "listed" and all(row.split != "train" for row in labelled.values()):
        with contextlib.suppress(UserError):
            more = read_class_folders(root, rest)
            listed = [row for row in listed if row.label] + more.rows
    unlisted = set(pictures).difference(row.file for row in listed)
    return Listing(listed, notes + left_out("being in no list", sorted(file.name for file in unlisted)), domains)


def _shared_depth(first: SourceFile, last: SourceFile) -> int:
    """The number of folders that wrap all the pictures, of which these are the first and the last."""
    return len(os.path.commonprefix([first.name.split("/")[:-1], last.name.split("/")[:-1]]))  # type: ignore[type-var]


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


def _named_by_folders(rows: list[Row], lists: dict[SourceFile, list[Row]]) -> list[Row]:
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
