"""The rows of a folder or an archive: from its lists, its class folders, or both."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..sources.files import SourceFile, list_files
from ..sources.pictures import SUFFIXES, is_picture
from .class_folders import LAYOUTS, read_class_folders
from .columns import lack_of_labels
from .exports import UnreadableTable
from .finding import UNREAD_PICTURES, Among
from .listing import Choices, Listing, Row, is_unlabelled, left_out, shared_folders, some
from .lists import (
    LIST_SUFFIXES,
    Lists,
    found_rows,
    indexed_splits,
    is_named_as_list,
    merged,
    named_by_folders,
    names_one,
    possible_lists,
    read_list,
    with_places,
)
from .masks import MASKS, without_masks
from .table_file import TABLE_SUFFIXES, MissingColumns
from .units import is_unit_folder

_OR_FOLDERS = "; layout=folders reads the folders alone"


def read_folder(root: Path, choices: Choices) -> Listing:
    files = list_files(root)
    everything = [file for file in files if is_picture(file.name)]
    pictures, notes = _set_aside(everything, choices)
    if not pictures:
        kinds = f" (only {_kinds(files)})" if files else ""
        advice = " ".join(notes) or _advice_to_convert(files).strip() or LAYOUTS
        raise UserError(f"{root} holds no pictures{kinds}; {advice}")
    try:
        in_folders, no_classes = read_class_folders(root, pictures, choices.layout), None
    except UserError as error:
        in_folders, no_classes = Listing([], []), error
    try:
        lists, misfit = _lists_among(root, files, pictures, choices, any_text=False)
        if no_classes and not _have_labels(lists):
            lists, misfit = _lists_among(root, files, pictures, choices, any_text=True)
        listing = _with_lists(root, pictures, in_folders, lists, choices) if lists else in_folders
    except UserError as error:
        raise UserError(f"{error}{'' if no_classes or choices.layout == 'listed' else _OR_FOLDERS}") from None
    if not _have_labels(lists) and (choices.layout == "listed" or "label" in choices.columns):
        raise misfit or UserError(f"{root} holds no list of labels; name one, or read it as ImageFolder:root=DIR")
    if not _have_labels(lists) and no_classes:
        cause = f"{misfit}. Or else: {no_classes}" if misfit else str(no_classes)
        raise UserError(". ".join([cause, *notes]))
    if misfit and not lists and not isinstance(misfit, UnreadableTable):
        notes.append(f"A list is ignored: {misfit}.")
    others = [file for file in files if not is_picture(file.name) and file not in lists]
    if others:
        kinds = _kinds(others)
        notes.append(f"Files ignored, not being pictures of a known kind: {kinds}.{_advice_to_convert(others)}")
    return listing._replace(notes=listing.notes + notes)


def _have_labels(lists: Lists) -> bool:
    return any(row.label for rows in lists.values() for row in rows)


def _set_aside(everything: list[SourceFile], choices: Choices) -> tuple[list[SourceFile], list[str]]:
    """The pictures that are no masks, and lie in no folder that stands for no class."""
    pictures = without_masks(everything, choices.keep)
    notes = left_out(MASKS, sorted(file.name for file in set(everything).difference(pictures)))
    folders = {name for file in pictures for name in file.name.split("/")[:-1]}.difference(shared_folders(pictures))
    for folder in sorted(name for name in folders if is_unlabelled(name, folders, choices)):
        inside = {file for file in pictures if folder in file.name.split("/")[:-1]}
        notes += left_out(f"lying in {folder} (keep={folder} makes that a class)", sorted(f.name for f in inside))
        pictures = [file for file in pictures if file not in inside]
    return pictures, notes


def _lists_among(
    root: Path, files: list[SourceFile], pictures: list[SourceFile], choices: Choices, any_text: bool
) -> tuple[Lists, UserError | None]:
    """Those that name any of the pictures. Also gives what is wrong with one that may be meant to label them."""
    if choices.layout not in ("auto", "listed"):
        return {}, None
    written, misfits = indexed_splits(files), dict[SourceFile, UserError]()
    for file in possible_lists(files, any_text):
        try:
            written[file] = written.get(file) or read_list(file, choices)
        except UserError as error:
            if not isinstance(error, MissingColumns) and _is_meant_as_list(file):
                raise
            misfits[file] = error
    lists: Lists = {}
    find, kept = Among([file for file in files if is_picture(file.name)]), set(pictures)
    for file, rows in written.items():
        if _lists_pictures(file, rows, find, len(pictures)):
            lists[file] = [row for row in found_rows(file, rows, find, root) if row.file in kept]
            if not any(row.label for row in rows):
                misfits[file] = lack_of_labels(file)
    doubtful = [file for file in misfits if file.path.suffix in TABLE_SUFFIXES or is_named_as_list(file)]
    doubtful.sort(key=lambda file: (file.path.suffix in TABLE_SUFFIXES, file in lists, file.size()))
    return {file: rows for file, rows in lists.items() if rows}, misfits[doubtful[-1]] if doubtful else None


def _is_meant_as_list(file: SourceFile) -> bool:
    """Unlike a labels.json of class names, or a metadata.txt of remarks."""
    if not is_named_as_list(file):
        return False
    if file.name.lower().endswith((".csv", ".tsv", ".jsonl")):
        return True
    content = file.read().lower()
    named = sum(content.count(suffix.encode()) for suffix in SUFFIXES)
    return named > (len(content.splitlines()) / 2 if file.name.lower().endswith(LIST_SUFFIXES) else 0)


def _lists_pictures(file: SourceFile, rows: list[Row], find: Among, pictures: int) -> bool:
    if rows and is_picture(rows[0].file.name) and is_named_as_list(file):
        return True
    # A table of the classes may number them as the pictures are numbered.
    is_of_classes = len({row.label for row in rows}) == len(rows) < pictures / 2
    if is_of_classes and all(row.file.name.isdecimal() for row in rows):
        return False
    return any(names_one(row, find) for row in rows)


def _with_lists(root: Path, pictures: list[SourceFile], in_folders: Listing, lists: Lists, choices: Choices) -> Listing:
    """Where the folders are the classes too, the lists add to what they say. Otherwise the lists alone count."""
    listed, domains = with_places(lists)
    listed = named_by_folders(merged(listed), lists)
    labelled, names = {row.file: row for row in listed if row.label}, some([file.name for file in lists])
    notes = [f"{'Labels' if labelled else 'Splits or units'} are read from {names}."]
    pairs = Counter((row.label, labelled[row.file].label) for row in in_folders.rows if row.file in labelled)
    usual = {folder: label for (folder, label), _ in reversed(pairs.most_common())}
    differing = sum(count for (folder, label), count in pairs.items() if usual[folder] != label)
    # Folders may stand for something else, such as cameras, if the list is clearly the one of labels.
    is_clear = "label" in choices.columns or any(map(is_named_as_list, lists)) or all(map(is_unit_folder, usual))
    may_be_classes = not is_clear or not usual.keys().isdisjoint(usual.values())
    if choices.layout != "listed" and differing and may_be_classes:
        raise UserError(
            f"{names} gives {differing:,} pictures another class than the rest of their folder; layout=listed follows "
            "the list"
        )
    are_classes = not differing and len(set(usual.values())) == len(usual) > 1
    if not labelled or (are_classes and choices.layout != "listed"):
        by_file = {row.file: row for row in listed}
        rows = [_overlaid(row, by_file.get(row.file), usual) for row in in_folders.rows]
        return Listing(rows, notes + in_folders.notes, domains or in_folders.domains)
    in_classes = _beside_the_list(root, pictures, labelled)
    if in_classes:
        listed = [*(row for row in listed if row.label), *in_classes]
    unlisted = set(pictures).difference(row.file for row in listed)
    return Listing(listed, notes + left_out("being in no list", sorted(file.name for file in unlisted)), domains)


def _beside_the_list(root: Path, pictures: list[SourceFile], labelled: dict[SourceFile, Row]) -> list[Row]:
    """Class folders may label the training pictures, beside a flat folder of held-out ones with a list."""
    depth = len(shared_folders([pictures[0], pictures[-1]]))
    tops = {file.name.split("/")[depth] for file in labelled}
    rest = [file for file in pictures if file.name.split("/")[depth] not in tops]
    rows: list[Row] = []
    if rest and all(row.split != "train" for row in labelled.values()):
        with contextlib.suppress(UserError):
            rows = read_class_folders(root, rest).rows
    classes, listed = sorted({row.label for row in rows}), sorted({row.label for row in labelled.values()})
    if not set(classes).isdisjoint(listed):
        return rows
    if rows and all(row.split for row in labelled.values()):
        raise UserError(f"the class folders are {some(classes)}, but the list has {some(listed)}; write their names")
    return []


def _overlaid(row: Row, listed: Row | None, labels: dict[str, str]) -> Row:
    """What a list says of a picture in a class folder. Numbers take the folders' names."""
    label = row.label if all(map(str.isdecimal, labels.values())) else labels.get(row.label, row.label)
    if listed is None:
        return row._replace(label=label)
    return Row(row.file, label, listed.split or row.split, row.context or listed.context, listed.units + row.units)


def _kinds(files: Sequence[SourceFile]) -> str:
    counts = Counter(file.path.suffix.lower() or "no extension" for file in files)
    return some([f"{count:,} {suffix}" for suffix, count in counts.most_common()])


def _advice_to_convert(files: Sequence[SourceFile]) -> str:
    suffixes = sorted({file.path.suffix.lower() for file in files}.intersection(UNREAD_PICTURES))
    return f" Convert the {some(suffixes)} files to PNG or JPEG to use them." if suffixes else ""
