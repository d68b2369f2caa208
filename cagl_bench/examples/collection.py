"""The one path from the user's files to examples: list, find, set aside, and join into units. Nothing is decoded."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..sources.files import is_archive
from .columns import check_single_labels, read_contexts
from .layouts import read_folder
from .listing import (
    Choices,
    Collection,
    Example,
    Row,
    is_unlabelled,
    left_out,
    plain_name,
    shared_folders,
    some,
    splits_of,
)
from .manifests import read_manifest
from .units import name_units


def read_collection(source: Path, choices: Choices | None = None) -> Collection:
    """`source` is a folder, an archive or a manifest."""
    choices = choices or Choices()
    read = read_folder if source.is_dir() or is_archive(source) or not source.suffix else read_manifest
    rows, notes, domains = read(source, choices)
    rows, more = _labelled(source, rows, choices)
    notes += more
    if choices.columns.get("split") == "none":
        rows = [row._replace(split="") for row in rows]
    else:
        rows, more = _with_all_splits(source, rows)
        notes += more
    contexts = [row.context for row in rows]
    if not domains:
        contexts, more = read_contexts(contexts, choices.columns.get("context", "context"))
        notes += more
    units, more = ([""] * len(rows), []) if choices.columns.get("unit") == "none" else name_units(rows)
    examples = (
        Example(row.file, row.split, row.label, context, unit, row.details)
        for row, context, unit in zip(rows, contexts, units, strict=True)
    )
    return Collection(sorted(examples), notes + more, domains)


def _labelled(source: Path, rows: list[Row], choices: Choices) -> tuple[list[Row], list[str]]:
    labels = {row.label for row in rows}
    certain = {row.label for row in rows if row.is_class and plain_name(row.label) not in choices.skip} - {""}
    no_class = {label for label in labels - certain if is_unlabelled(label, labels, choices)}
    if no_class == labels:
        raise UserError(f"no picture of {source} has a label; give each its class")
    marks = some([f"'{label}'" for label in sorted(no_class - {""})])
    reason = f"having no label but {marks}" if marks else "having no label"
    notes = left_out(reason, [row.file.name for row in rows if row.label in no_class])
    if any(row.place for row in rows):
        notes += check_single_labels(labels - no_class)
    return [row for row in rows if row.label not in no_class], notes


def _with_all_splits(source: Path, rows: list[Row]) -> tuple[list[Row], list[str]]:
    """A split that no list gives may be in the path. Where lists name only the held-out pictures, the rest train."""
    in_paths, given = _splits_in_paths(rows), {row.split for row in rows} - {""}
    if not given and not ("train" in in_paths and {"val", "test"}.intersection(in_paths)):
        return rows, []
    if not given and "" in in_paths:
        raise UserError(
            f"the paths in {source} name splits, but {rows[in_paths.index('')].file.name} lies in none; move it, or "
            "have a split made with split=none"
        )
    rest = "" if "train" in given else "train"
    rows = [row._replace(split=row.split or split or rest) for row, split in zip(rows, in_paths, strict=True)]
    return [row for row in rows if row.split], left_out("lying in no split", [r.file.name for r in rows if not r.split])


def _splits_in_paths(rows: Sequence[Row]) -> list[str]:
    """By the first folder that names one and is no class, or else by a name such as test_0001.jpg."""
    shared = len(shared_folders(row.file for row in rows))
    labels = {plain_name(label) for label in {row.label for row in rows}}
    paths = []
    for row in rows:
        *folders, last = row.file.name.split("/")[shared:]
        paths.append([*folders, *re.findall(r"^([a-zA-Z]+)[ _-]?\d", last)])
    splits = splits_of(name for name in {name for path in paths for name in path} if plain_name(name) not in labels)
    return [next(filter(None, map(splits.get, path)), "") for path in paths]
