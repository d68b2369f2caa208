"""Labels that lie beside the pictures: Hugging Face's metadata, Roboflow's _classes.csv, and a list for each split."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import UserError
from ..sources.files import SourceFile
from ..sources.pictures import is_picture
from .listing import Collection, ordered, some, split_in_name
from .locating import Among
from .manifest_file import LIST_SUFFIXES, ManifestEntry, as_collection, read_entries

METADATA = ("metadata.jsonl", "metadata.csv", "_classes.csv")
SPLIT_LIST_SUFFIXES = (*LIST_SUFFIXES, ".csv", ".tsv", ".jsonl")


def label_files(files: Sequence[SourceFile]) -> list[SourceFile]:
    """The metadata files, or else the lists that are named after splits, if one is for train."""
    others = [file for file in files if not is_picture(file.name)]
    if found := [file for file in others if file.path.name.lower() in METADATA]:
        return found
    lists = [file for file in others if file.path.suffix.lower() in SPLIT_LIST_SUFFIXES and _is_split_list(file)]
    return lists if any(split_in_name(file.path.stem)[1] == "train" for file in lists) else []


def _is_split_list(file: SourceFile) -> bool:
    """`train_0012.txt` describes one picture, and `train_test_split.txt` lists no labels."""
    before, split = split_in_name(file.path.stem)
    return bool(split) and not split_in_name(before)[1] and not re.search(r"\d$", file.path.stem)


def read_label_files(
    root: Path, lists: Sequence[SourceFile], files: Sequence[SourceFile], named: Mapping[str, str]
) -> Collection:
    """What `lists` say about `files`, which are all those of `root`."""
    places = {file: _place(file) for file in lists}
    uses = Counter((file.path.parent, place) for file, place in places.items())
    if twins := [file.name for file, place in places.items() if uses[file.path.parent, place] > 1]:
        raise UserError(f"{root} has several lists for one split ({some(twins)}); keep one, or name one file")
    domains = ordered(domain for domain, _ in places.values())
    has_domains = len(domains) > 1 and all((domain, "train") in places.values() for domain in domains)
    entries = []
    for file, (domain, split) in places.items():
        for entry in _entries(file, named):
            entries.append(entry._replace(split=entry.split or split, context=domain if has_domains else entry.context))
    if any(entry.split for entry in entries) and (bare := [e.source.name for e in entries if e.label and not e.split]):
        raise UserError(f"{root} has {bare[0]}, which gives no split as the others do; move it into train, val or test")
    entries, among = _with_splits_of_folders(entries), Among(files)
    found = as_collection(entries, lambda entry: among.find(entry.path, entry.source), root)
    notes = [f"Labels are read from {some([file.name for file in lists])}.", *found.notes]
    listed = {among.find(entry.path, entry.source) for entry in entries}
    if unlisted := [file.name for file in files if file not in listed and is_picture(file.name)]:
        notes.append(f"Pictures left out, being in no list: {len(unlisted):,} ({some(unlisted)}).")
    return Collection(found.examples, notes, domains if has_domains else [])


def _place(file: SourceFile) -> tuple[str, str]:
    """Its domain and its split, from `real_train.txt`, `real/train.txt` or `real/train/metadata.csv`."""
    path = file.path.parent if file.path.name.lower() in METADATA else file.path.with_suffix("")
    before, split = split_in_name(path.name)
    return (before or path.parent.name, split) if split else ("", "")


def _entries(file: SourceFile, named: Mapping[str, str]) -> list[ManifestEntry]:
    entries = read_entries(file, named, may_lack_labels=True)
    if {entry.label for entry in entries} == {"-1"}:  # as Hugging Face marks a split whose labels are withheld
        return [entry._replace(label="") for entry in entries]
    return entries


def _with_splits_of_folders(entries: list[ManifestEntry]) -> list[ManifestEntry]:
    """One file may list `train/0.png` and `test/0.png`."""
    if any(entry.split for entry in entries):
        return entries
    splits = [_split_of_path(entry.path) for entry in entries]
    if not all(splits) or "train" not in splits:
        return entries
    return [entry._replace(split=split) for entry, split in zip(entries, splits, strict=True)]


def _split_of_path(path: str) -> str:
    return next(filter(None, (split_in_name(name)[1] for name in re.split(r"[/\\]", path)[:-1])), "")
