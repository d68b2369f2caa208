"""The user's labelled pictures as they lie: a folder, an archive or a manifest. Nothing is decoded."""

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from ..errors import UserError
from ..sources.files import SourceFile, is_archive, list_files
from ..sources.pictures import is_picture
from .class_folders import LAYOUTS, MayBeClasses, read_class_folders, share_no_class
from .label_files import METADATA, label_files, read_label_files
from .listing import Collection, ordered, some, split_in_name
from .manifest_file import LIST_SUFFIXES, read_listed
from .table_file import MissingColumns

Layout = Literal["auto", "classes", "listed"]
UNREAD_PICTURES = (".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".dcm", ".jp2", ".jxl", ".svg", ".psd", ".exr")


def read_collection(source: Path, layout: Layout = "auto") -> Collection:
    """Whatever ImageFolder or Manifest reads. Where ImageFolder would ask for `layout=classes`, a note says so."""
    if source.is_file() and not is_archive(source):
        return read_manifest_source(source, {})
    if layout != "auto":
        return _with_domains_as_splits(read_folder(source, layout))
    with contextlib.suppress(MayBeClasses):
        if not share_no_class(found := read_folder(source)):
            return _with_domains_as_splits(found)
    found = read_folder(source, "classes")
    classes = some(ordered(example.label for example in found.examples))
    return _noted(found, f"The top folders are taken as the classes: {classes}.")


def read_manifest_source(source: Path, named: Mapping[str, str]) -> Collection:
    """A manifest, or a folder or archive with label files. `named` gives the headers that the user chose."""
    if source.is_dir() or is_archive(source):
        return read_folder(source, "listed", named)
    if source.suffix.lower() in LIST_SUFFIXES and (place := split_in_name(source.stem))[1] and source.is_file():
        beside = [SourceFile(path.name, str(path)) for path in sorted(source.parent.glob(f"*{source.suffix}"))]
        lists = [file for file in label_files(beside) if split_in_name(file.path.stem)[0] == place[0]]
        if len(lists) > 1 and not any(example.part for example in read_listed(source, named).examples):
            parts = [(split_in_name(file.path.stem)[1], read_listed(Path(file.location), named)) for file in lists]
            examples = sorted(example._replace(part=part) for part, found in parts for example in found.examples)
            notes = dict.fromkeys(note for _, found in parts for note in found.notes)
            return Collection(examples, [f"The splits are read from {some([file.name for file in lists])}.", *notes])
    return read_listed(source, named)


def read_folder(root: Path, layout: Layout = "auto", named: Mapping[str, str] | None = None) -> Collection:
    files = list_files(root)
    pictures = [file for file in files if is_picture(file.name)]
    if not pictures:
        kinds = f" (only {_kinds(files)})" if files else ""
        raise UserError(f"{root} holds no pictures{kinds}; {_advice_to_convert(files).strip() or LAYOUTS}")
    lists = label_files(files) if layout != "classes" else []
    if layout == "listed" and not lists:
        raise UserError(
            f"{root} holds no {', '.join(METADATA)} or lists such as train.txt; name a CSV file, or read class folders "
            "with ImageFolder:root=DIR"
        )
    if layout == "listed":
        found, used = read_label_files(root, lists, files, named or {}), lists
    elif lists:
        found, used = _from_lists_or_folders(root, lists, files, pictures)
    else:
        found, used = read_class_folders(root, pictures, top_is_class=layout == "classes"), []
    if others := [file for file in files if not is_picture(file.name) and file not in used]:
        note = f"Files ignored, not being pictures of a known kind: {_kinds(others)}."
        found = _noted(found, note + _advice_to_convert(others))
    return _with_units_of_copies(found)


def _from_lists_or_folders(
    root: Path, lists: list[SourceFile], files: list[SourceFile], pictures: list[SourceFile]
) -> tuple[Collection, list[SourceFile]]:
    """Class folders inside domains or splits come first, unless the lists show that they are not classes."""
    try:
        sorted_ = read_class_folders(root, pictures)
    except UserError as error:
        try:
            return read_label_files(root, lists, files, {}), lists
        except MissingColumns as lack:
            raise UserError(f"{lack}. Or else: {error}") from None
    names = some([file.name for file in lists])
    try:
        listed = read_label_files(root, lists, files, {})
    except UserError as error:
        is_unrelated = isinstance(error, MissingColumns)
        has_classes = len({example.label for example in sorted_.examples}) > 1
        if not (is_unrelated and has_classes) and not _is_sorted_twice(sorted_):
            raise
        return _noted(sorted_, f"Folders give the classes, and {names} cannot: {getattr(error, 'cause', error)}."), []
    folder_of = {example.file: example.label for example in sorted_.examples}
    pairs = Counter((folder_of.get(example.file, ""), example.label) for example in listed.examples)
    usual = {folder: label for (folder, label), _ in reversed(pairs.most_common())}
    differing = sum(count for (folder, label), count in pairs.items() if usual[folder] != label)
    are_classes = not usual.keys().isdisjoint(usual.values()) or (
        not differing and len(set(usual.values())) == len(usual)
    )
    if not (are_classes and _is_sorted_twice(sorted_)):
        return listed, lists
    dispute = f" It gives {differing:,} pictures another class than the rest of their folder." if differing else ""
    return _noted(sorted_, f"Folders give the classes and splits; layout=listed reads {names} instead.{dispute}"), []


def _is_sorted_twice(found: Collection) -> bool:
    """Whether the pictures are in class folders inside domains, or inside train and test."""
    parts = {example.part for example in found.examples}
    is_split = parts == {""} if found.domains else parts >= {"train", "test"}
    return is_split and len({example.label for example in found.examples}) > 1


def _with_domains_as_splits(found: Collection) -> Collection:
    """Folders such as training_set and test_set, which ImageFolder holds out in turn."""
    split_of = {domain: split_in_name(domain)[1] for domain in found.domains}
    splits = set(split_of.values())
    if "train" not in splits or "" in splits or len(splits) < len(split_of):
        return found
    return Collection([e._replace(part=split_of[e.context], context="") for e in found.examples], found.notes)


def _with_units_of_copies(found: Collection) -> Collection:
    """Roboflow names each augmented copy ORIGINAL.rf.HASH.jpg, and a split of ours must keep them together."""
    if found.domains or any(example.unit or example.part in ("val", "test") for example in found.examples):
        return found
    originals = [re.fullmatch(r"(.+)\.rf\.[0-9a-f]+\.\w+", example.file.name) for example in found.examples]
    units = [original[1] if original else "" for original in originals]
    if len(set(units) - {""}) == len(units) - units.count(""):
        return found
    examples = [example._replace(unit=unit) for example, unit in zip(found.examples, units, strict=True)]
    return Collection(examples, [*found.notes, "Roboflow's copies of one picture are taken as a unit."])


def _noted(found: Collection, note: str) -> Collection:
    return dataclasses.replace(found, notes=[*found.notes, note])


def _kinds(files: Sequence[SourceFile]) -> str:
    counts = Counter(file.path.suffix.lower() or "no extension" for file in files)
    return some([f"{count:,} {suffix}" for suffix, count in counts.most_common()])


def _advice_to_convert(files: Sequence[SourceFile]) -> str:
    suffixes = sorted({file.path.suffix.lower() for file in files}.intersection(UNREAD_PICTURES))
    return f" Convert the {some(suffixes)} files to PNG or JPEG to use them." if suffixes else ""
