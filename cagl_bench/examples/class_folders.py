"""The classes, domains and splits that the folders above each picture stand for."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import UserError
from ..sources.files import SourceFile
from .listing import SPLIT_NAMES, Collection, Example, ordered, plain_name, some
from .named_files import read_named_files

LAYOUTS = "sort them as CLASS/picture, as DOMAIN/CLASS/picture, or as train/CLASS/picture and test/CLASS/picture"
AS_CLASSES = "if the top folders are the classes, add layout=classes"
CONTAINERS = ("images", "image", "imgs", "img", "pictures", "photos", "data", "jpegimages")
WHOLE_DOMAIN = ("full", "all")  # beside the splits of a domain, a copy of them

Folders = dict[SourceFile, tuple[str, ...]]
"""The folders above each picture that mean something."""


class MayBeClasses(UserError):
    """The layout makes sense only if the top folders are classes, which the user must confirm."""


def read_class_folders(root: Path, pictures: Sequence[SourceFile], *, top_is_class: bool = False) -> Collection:
    folders = {file: tuple(map(sys.intern, file.name.split("/")[:-1])) for file in pictures}
    wrapper = ""
    while len(tops := _names(folders, 0)) == 1 and min(map(len, folders.values())) > 1:
        wrapper, folders = tops.pop(), {file: names[1:] for file, names in folders.items()}
    if not top_is_class and (named := read_named_files(folders)):
        return named
    _refuse_strays(root, folders, 1)
    folders = _without_containers(folders)
    if top_is_class:
        return _classes(root, folders, wrapper)
    tops = _names(folders, 0)
    if len(_splits(tops)) > 1 and "train" in _splits(tops) or ("train" in _splits(tops) and not _is_flat(folders)):
        return _given_splits(root, folders)
    if _is_flat(folders) and len(_splits(tops)) < len(tops):
        return _classes(root, folders, wrapper)
    _refuse_strays(root, folders, 2)
    inner = _names(folders, 1)
    splits = {name for name in inner if name.lower() in SPLIT_NAMES}
    # One of them among many names is a class, as the vehicle is in DomainNet.
    if splits and all(name in splits or name.lower() in WHOLE_DOMAIN for name in inner):
        return _splits_in_domains(root, folders)
    if len(_splits(splits)) > 1 and min(map(len, folders.values())) > 2:
        raise UserError(
            f"{root} has splits where classes belong, beside {some(sorted(inner - splits))}; move or rename that"
        )
    examples = [Example(file, "", names[1], names[0]) for file, names in folders.items()]
    return Collection(examples, _unused_level(folders, 2), ordered(tops))


def share_no_class(collection: Collection) -> bool:
    """Whether what were taken as domains are more likely classes with a folder for each patient or video."""
    uses = {(plain_name(label), domain) for label, domain in {(e.label, e.context) for e in collection.examples}}
    return bool(collection.domains) and max(Counter(label for label, _ in uses).values()) == 1


def _names(folders: Folders, level: int) -> set[str]:
    return {names[level] for names in folders.values() if len(names) > level}


def _splits(names: Iterable[str]) -> set[str]:
    return {SPLIT_NAMES[name.lower()] for name in names if name.lower() in SPLIT_NAMES}


def _children(folders: Folders, level: int) -> dict[tuple[str, ...], set[str]]:
    """The folders at this level, by the path above them. "" stands for pictures that lie there."""
    children = defaultdict(set)
    for names in set(folders.values()):
        if len(names) >= level:
            children[names[:level]].add(names[level] if len(names) > level else "")
    return children


def _refuse_strays(root: Path, folders: Folders, depth: int) -> None:
    if strays := [file.name for file, names in folders.items() if len(names) < depth]:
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
        if name.lower() in (above[-1].lower(), *CONTAINERS) or (is_one_everywhere and not _splits([name]))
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


def _classes(root: Path, folders: Folders, wrapper: str) -> Collection:
    """Below a class, a folder is a split if all are named like one, and otherwise a unit if nothing lies beside it."""
    if len(folders) == len(_names(folders, 0)) > 1:
        only = f"only '{wrapper}', with " if wrapper else ""
        raise UserError(
            f"{root} holds {only}one picture a folder, so nothing can be held out; if they lie outside a class folder, "
            f"{LAYOUTS}"
        )
    if min(map(len, folders.values())) == 1:
        return Collection([Example(file, "", names[0]) for file, names in folders.items()], [])
    if all(_splits([name]) for name in _names(folders, 1)):
        return Collection([Example(file, SPLIT_NAMES[n[1].lower()], n[0]) for file, n in folders.items()], [])
    examples = [Example(file, "", names[0], unit=names[1]) for file, names in folders.items()]
    return Collection(examples, ["The folders inside a class folder are taken as units."])


def _given_splits(root: Path, folders: Folders) -> Collection:
    parts, notes = ordered(_names(folders, 0)), []
    bare = {top for (top,), names in _children(folders, 1).items() if names == {""} and _splits([top]) == {"test"}}
    if bare and (labelled := {file: names for file, names in folders.items() if names[0] not in bare}):
        notes.append(f"Pictures left out, having no class folder: {len(folders) - len(labelled):,} in {min(bare)}.")
        folders = labelled
    _refuse_strays(root, folders, 2)
    if strays := [part for part in parts if part.lower() not in SPLIT_NAMES]:
        raise UserError(f"{root} holds {some(strays)} beside train, where only test and val belong; move or rename it")
    if len(_splits(parts)) < len(parts):
        raise UserError(f"{root} holds two folders for one split ({', '.join(parts)}); merge them")
    if len(_splits(_names(folders, 1))) > 1 and min(map(len, folders.values())) > 2:
        raise UserError(f"{root} has splits where classes belong, as in {next(iter(folders)).name}; {LAYOUTS}")
    examples = [Example(file, SPLIT_NAMES[names[0].lower()], names[1]) for file, names in folders.items()]
    return Collection(examples, notes + _unused_level(folders, 2))


def _splits_in_domains(root: Path, folders: Folders) -> Collection:
    problem = f"{root} has splits where classes belong, as in {next(iter(folders)).name}"
    if max(map(len, folders.values())) < 3:
        raise MayBeClasses(f"{problem}; {AS_CLASSES}")
    folders = _without_containers(folders, 2)
    _refuse_strays(root, folders, 3)
    for (domain,), names in sorted(_children(folders, 1).items()):
        if "train" not in _splits(names):
            raise UserError(f"{problem}, and {domain} has no train; give every domain its train folder")
        if len(_splits(names)) < len([name for name in names if _splits([name])]):
            raise UserError(f"{root} holds two folders for one split of {domain} ({some(sorted(names))}); merge them")
    examples = [Example(f, SPLIT_NAMES[n[1].lower()], n[2], n[0]) for f, n in folders.items() if _splits(n[1:2])]
    copies = sorted(name for name in _names(folders, 1) if name.lower() in WHOLE_DOMAIN)
    notes = [f"Folders left out, as they repeat the splits beside them: {some(copies)}."] if copies else []
    return Collection(examples, notes, ordered(_names(folders, 0)))


def _unused_level(folders: Folders, level: int) -> list[str]:
    """A note if the folders below the classes look like classes themselves."""
    below = {frozenset(names) for names in _children(folders, level).values()}
    if len(below) > 1 or len(names := sorted(below.pop())) < 2 or "" in names:
        return []
    classes = some(ordered(_names(folders, level - 1)))
    return [f"The classes are {classes}. Each holds the folders {some(names)}, which are not classes of their own."]
