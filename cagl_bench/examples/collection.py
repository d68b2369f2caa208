"""The one path from the user's files to examples: list, find, set aside, and join into units. Nothing is decoded."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from ..sources.files import is_archive
from .columns import binned, check_single_labels
from .layouts import read_folder, read_manifest
from .listing import SPLIT_NAMES, Choices, Collection, Example, Row, is_unlabelled, left_out, some, splits_of
from .units import name_units


def read_collection(source: Path, choices: Choices | None = None) -> Collection:
    """`source` is a folder, an archive or a manifest."""
    choices = choices or Choices()
    read = read_folder if source.is_dir() or is_archive(source) or not source.suffix else read_manifest
    rows, notes, domains = read(source, choices)
    labels = {row.label for row in rows}
    no_class = {label for label in labels if is_unlabelled(label, labels, choices)}
    marks = some([f"'{label}'" for label in sorted(no_class - {""})])
    notes += left_out("having no label" + (f" but {marks}" if marks else ""), [r.file.name for r in rows if r.label in no_class])
    if not (rows := [row for row in rows if row.label not in no_class]):
        raise UserError(f"no picture of {source} has a label; give each its class")
    if any(row.place for row in rows):
        notes += check_single_labels(labels - no_class)
    if choices.columns.get("split") == "none":
        rows = [row._replace(split="") for row in rows]
    else:
        rows, more = _with_all_splits(source, rows)
        notes += more
    contexts = [row.context for row in rows]
    if not domains:
        contexts, more = binned(contexts, choices.columns.get("context", "context"))
        notes += more
    units, more = ([""] * len(rows), []) if choices.columns.get("unit") == "none" else name_units(rows)
    examples = (Example(r.file, r.split, r.label, c, unit) for r, c, unit in zip(rows, contexts, units, strict=True))
    return Collection(sorted(examples), notes + more, domains)


def _with_all_splits(source: Path, rows: list[Row]) -> tuple[list[Row], list[str]]:
    """A split that no list gives may be in the path. Where lists name only the held-out pictures, the rest train."""
    in_paths, given = _splits_in_paths(rows), {row.split for row in rows} - {""}
    if not given and not (all(in_paths) and len(set(in_paths)) > 1 and "train" in in_paths):
        named = {SPLIT_NAMES.get(name.lower()) for row in rows for name in row.file.name.split("/")[:-1] if name != row.label}
        if not all(in_paths) and "train" in named and named & {"val", "test"} and len(set(in_paths)) > 2:
            stray = rows[in_paths.index("")].file.name
            raise UserError(
                f"the paths in {source} name splits, but {stray} lies in none; move it, or have a split made with split=none"
            )
        return rows, []
    rest = "" if "train" in given else "train"
    rows = [row._replace(split=row.split or split or rest) for row, split in zip(rows, in_paths, strict=True)]
    return [row for row in rows if row.split], left_out("lying in no split", [r.file.name for r in rows if not r.split])


def _splits_in_paths(rows: Sequence[Row]) -> list[str]:
    """By the first part of each path that names one, below the folders that all share."""
    paths = [row.file.name.rpartition(".")[0].split("/") for row in rows]
    shared = len(os.path.commonprefix([path[:-1] for path in paths]))  # type: ignore[type-var]
    splits = splits_of(name for path in paths for name in path[shared:])
    return [
        next((splits[name] for name in path[shared:] if splits[name] and not name.startswith(row.label)), "")
        for row, path in zip(rows, paths, strict=True)
    ]
