"""The classes, domains and splits that the folders above each picture stand for."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..sources.files import SourceFile
from .listing import (
    CONTAINERS,
    SPLIT_NAMES,
    Layout,
    Listing,
    Row,
    left_out,
    ordered,
    plain_name,
    some,
    split_in_name,
    splits_of,
)
from .units import are_numbered, is_unit_folder

LAYOUTS = "sort them as CLASS/picture, as DOMAIN/CLASS/picture, or as train/CLASS/picture and test/CLASS/picture"
WHOLE_DOMAIN = ("full", "all")  # beside the splits of a domain, a copy of them
MOST_NUMBERED_DOMAINS = 10
_CLASS_AND_NUMBER = re.compile(r"([^\W\d_](?:\D*[^\W\d_])?)[ ._-]\(?\d+\)?\.\w+")
_NOT_CLASSES = re.compile(r"(?i)(img|dsc|pxl|dji|image|photo|pic|picture|frame|scan|screenshot|untitled)([ ._-].*|.)?")
_NOT_A_CLASS = "|".join((*CONTAINERS, "patient", "batch", "chunk", "shard", "fold", "(images|data)[ _-]part"))
_BATCH = re.compile(rf"(?i)(.*[ _-])?({_NOT_A_CLASS})[ _-]?\d+")

Folders = dict[SourceFile, tuple[str, ...]]
"""The folders above each picture that mean something."""


def read_class_folders(root: Path, pictures: Sequence[SourceFile], layout: Layout = "auto") -> Listing:
    folders = {file: tuple(map(sys.intern, file.name.split("/")[:-1])) for file in pictures}
    wrapper = ""
    while len(_names(folders, 0)) == 1 and min(map(len, folders.values())) > 1:
        wrapper, folders = _names(folders, 0).pop(), _without(folders, 0)
    named = None if layout == "classes" else _named_files(folders)
    if named:
        return named
    _refuse_strays(root, folders, 1)
    folders, notes = _without_containers(folders), list[str]()
    split_level, splits = _split_level(root, folders, layout)
    if splits:
        folders, notes = _in_splits(root, folders, split_level, splits)
    split_of = {file: splits[names[split_level]] if splits else "" for file, names in folders.items()}
    folders = _without_containers(_without(folders, split_level)) if splits else folders
    folders = folders if layout == "domains" else _without_unit_levels(folders)
    if len(folders) == len(_names(folders, 0)) > 1 and not (splits or split_in_name(wrapper)[1]):
        only = f"only '{wrapper}', with " if wrapper else ""
        raise UserError(
            f"{root} holds {only}one picture a folder, so nothing can be held out; if they lie outside a class folder, "
            f"{LAYOUTS}"
        )
    has_classes_on_top = layout == "classes" or (bool(splits) and split_level == 0)
    rows, more, domains = _rows(folders, split_of, layout, has_classes_on_top, root)
    _check_classes(root, {row.label for row in rows}, layout, domains)
    return Listing(rows, notes + more, domains)


def _rows(
    folders: Folders, split_of: dict[SourceFile, str], layout: Layout, has_classes_on_top: bool, root: Path
) -> Listing:
    """The top folders that remain are the classes, or else domains or units with the classes inside."""
    tops, splits = ordered(_names(folders, 0)), set(split_of.values()) - {""}
    # In train/PATIENT/CLASS, unlike train/CLASS, no top folder lies in two splits.
    in_one_split = len({(names[0], split_of[file]) for file, names in folders.items()}) == len(tops)
    hold_classes = _hold_classes(folders)
    are_units = layout == "auto" and len(splits) > 1 and in_one_split and hold_classes
    level = int(layout == "domains" or are_units or (hold_classes and not has_classes_on_top))
    _refuse_strays(root, folders, level + 1)
    if level and layout != "domains" and len(tops) > MOST_NUMBERED_DOMAINS and are_numbered(tops):
        are_units = True
    notes = _unused_level(folders, level + 1) if level or splits else []
    if notes and not level and layout == "auto":
        raise UserError(
            f"each of {some(tops)} in {root} holds the same folders ({some(ordered(_names(folders, 1)))}). Give "
            "layout=classes if the former are the classes, or layout=domains if the latter are"
        )
    rows = [Row(file, names[level], split_of[file]) for file, names in folders.items()]
    if are_units:
        note = "The top folders are taken as units, such as patients; layout=domains holds out each in turn."
        return Listing(
            [row._replace(units=(("the top folders", folders[row.file][0]),)) for row in rows], [note, *notes]
        )
    if level:
        return Listing([row._replace(context=folders[row.file][0]) for row in rows], notes, tops)
    return Listing(rows, notes)


def _check_classes(root: Path, classes: set[str], layout: Layout, domains: Sequence[str]) -> None:
    if len(classes) < 2:
        advice = f"give layout=classes if {some(domains)} are the classes, or " if domains else ""
        raise UserError(f"{root} holds one class, and a data set needs two classes or more; {advice}{LAYOUTS}")
    if layout == "auto" and all(map(_BATCH.fullmatch, classes)):
        raise UserError(
            f"{some(ordered(classes))} in {root} do not look like classes; if they are, give layout=folders"
        )


def _names(folders: Folders, level: int) -> set[str]:
    return {names[level] for names in folders.values() if len(names) > level}


def _without(folders: Folders, level: int) -> Folders:
    return {file: names[:level] + names[level + 1 :] for file, names in folders.items()}


def _children(folders: Folders, level: int) -> dict[tuple[str, ...], set[str]]:
    """The folders at this level, by the path above them. "" stands for pictures that lie there."""
    children = defaultdict(set)
    for names in set(folders.values()):
        if len(names) >= level:
            children[names[:level]].add(names[level] if len(names) > level else "")
    return children


def _refuse_strays(root: Path, folders: Folders, depth: int) -> None:
    strays = [file.name for file, names in folders.items() if len(names) < depth]
    if strays:
        raise UserError(f"{root} holds pictures outside a class folder ({some(strays)}); {LAYOUTS}")


def _without_containers(folders: Folders, level: int = 1) -> Folders:
    """Pass over a folder that has no sibling and says nothing, as in amazon/images/CLASS or train/train/CLASS."""
    children = _children(folders, level)
    with_siblings = {name for names in children.values() if len(names) > 1 for name in names}
    is_one_everywhere = len(set().union(*children.values())) == 1 and min(map(len, folders.values())) > level + 1
    idle = {
        above
        for above, (name, *siblings) in children.items()
        if name and not siblings and name not in with_siblings
        if name.lower() in (above[-1].lower(), *CONTAINERS) or (is_one_everywhere and not split_in_name(name)[1])
    }
    if not idle:
        return folders
    shorter = {file: n[:level] + n[level + 1 :] if n[:level] in idle else n for file, n in folders.items()}
    return _without_containers(shorter, level)


def _is_flat(folders: Folders) -> bool:
    """Whether the pictures lie in the top folders themselves, and are not a few strays beside class folders."""
    direct = sum(len(names) == 1 for names in folders.values())
    shared = Counter(name for names in _children(folders, 1).values() for name in names if name)
    has_direct = {names[0] for names in folders.values() if len(names) == 1}
    return 2 * direct > len(folders) or (2 * len(has_direct) > len(_names(folders, 0)) and max(shared.values()) == 1)


def _hold_classes(folders: Folders) -> bool:
    """Whether the top folders share inner ones, as domains share classes, and classes do not share patients."""
    pairs = {(names[0], plain_name(names[1])) for names in set(folders.values()) if len(names) > 1}
    return not _is_flat(folders) and max(Counter(inner for _, inner in pairs).values()) > 1


def _without_unit_levels(folders: Folders) -> Folders:
    """Folders such as patient12 are no classes or domains, unless nothing else is. Their units come from the paths."""
    for level in reversed(range(min(map(len, folders.values())))):
        if min(map(len, folders.values())) > 1 and all(map(is_unit_folder, _names(folders, level))):
            folders = _without(folders, level)
    return folders


def _split_level(root: Path, folders: Folders, layout: Layout) -> tuple[int, dict[str, str]]:
    """The level whose folders are splits, with the split of each. A `train` among other names is a vehicle."""
    for level in range(3):
        splits = splits_of(name for name in _names(folders, level) if not (level and name.lower() in WHOLE_DOMAIN))
        plain = {SPLIT_NAMES.get(name.lower()) for name in splits}
        are_vehicles = len(splits) > 1 and set(splits.values()) == {"train"} and plain == {None}
        if "train" in splits.values() and all(splits.values()) and (len(splits) > 1 or level) and not are_vehicles:
            return level, splits
        if level == 0 and layout in ("classes", "domains"):
            continue
        if "train" in plain and (len(plain - {None}) > 1 or not (level or _is_flat(folders))):
            strays = some(sorted(name for name in splits if not splits[name]))
            raise UserError(
                f"{root} holds {strays} beside train, where only test and val belong; move it, or leave it out with "
                f"skip={strays.partition(',')[0]}"
            )
    return 0, {}


def _in_splits(root: Path, folders: Folders, level: int, splits: dict[str, str]) -> tuple[Folders, list[str]]:
    """The pictures that lie in a split and have a class."""
    _refuse_strays(root, folders, level + 1)
    for above, names in sorted(_children(folders, level).items()):
        here = [splits[name] for name in names if name in splits]
        if len(set(here)) < len(here):
            raise UserError(
                f"{root.joinpath(*above)} holds two folders for one split ({some(sorted(names))}); merge them"
            )
        if "train" not in here and level:
            raise UserError(f"{root} has splits where classes belong, and {'/'.join(above)} has no train; add one")
    trained = {names[1] for names in folders.values() if len(names) > 1 and splits.get(names[0]) == "train"}
    bare = {
        top
        for (top,), names in _children(folders, 1).items()
        if not level and splits[top] != "train" and len(names) == 1 and names <= {"", "unknown", "test"} - trained
    }
    notes = left_out("having no class folder", [file.name for file, names in folders.items() if names[0] in bare])
    notes += left_out("repeating the splits", [file.name for file, n in folders.items() if n[level] not in splits])
    folders = {file: names for file, names in folders.items() if names[0] not in bare and names[level] in splits}
    _refuse_strays(root, folders, 2)
    return folders, notes


def _unused_level(folders: Folders, level: int) -> list[str]:
    """A note if the folders below the classes look like classes themselves."""
    below = {frozenset(names) for names in _children(folders, level).values()}
    names = sorted(below.pop()) if len(below) == 1 else []
    if len(names) < 2 or "" in names or are_numbered(names):
        return []
    classes = some(ordered(_names(folders, level - 1)))
    return [f"The classes are {classes}. Each holds the folders {some(names)}, which are not classes of their own."]


def _named_files(folders: Folders) -> Listing | None:
    """As BAR's train/climbing_0.jpg: all lie in one folder or in split folders, each named by a class and a number."""
    splits = splits_of(_names(folders, 0))
    if "train" in splits.values():
        chosen = {file: splits[names[0]] for file, names in folders.items() if names and splits[names[0]]}
    elif len(set(folders.values())) == 1:
        chosen = dict.fromkeys(folders, "")
    else:
        return None
    rows = []
    for file, split in chosen.items():
        match = _CLASS_AND_NUMBER.fullmatch(file.name.rpartition("/")[2])
        if (split and len(folders[file]) > 1) or not (match or split == "test"):
            return None
        rows.append(Row(file, match[1] if match else "", split))
    classes = {row.label for row in rows if row.split in ("", "train")}
    if len(classes) < 2 or 2 * len(classes) > len(rows):
        return None
    if any(_NOT_CLASSES.fullmatch(name) or name.lower() in SPLIT_NAMES for name in classes):
        return None
    notes = [f"There are no class folders, so the files' names give the classes: {some(ordered(classes), 10)}."]
    return Listing(rows, notes + left_out("lying in no split", [file.name for file in folders if file not in chosen]))
