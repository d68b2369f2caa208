"""The examples that a manifest lists: a CSV or JSON Lines table, or lines of a path and a label."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from ..sources.files import SourceFile
from ..sources.pictures import SUFFIXES
from .labels import ONE_LABEL, check_single_labels, missing_value_notes, one_hot_labels
from .listing import SPLIT_NAMES, Collection, Example, folded, plain_name, some
from .locating import OnDisk, listed_name
from .table_file import MissingColumns, TableFile, read_table, read_text

NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}  # as in Waterbirds and CelebA
HEADERS = {
    "path": ("path", "file_name", "filename", "file_path", "filepath", "image_path", "image", "file", "img_filename"),
    "label": ("label", "labels", "class", "class_name", "category"),
    "split": ("split",),
    "context": ("context",),
    "unit": ("unit",),
}
LIST_SUFFIXES = (".txt", ".lst", ".list")
PATH_AND_LABEL = re.compile(rf"(?i)\"?(.+?(?:{'|'.join(map(re.escape, SUFFIXES))}))\"?[ \t]+(\S.*)")


class ManifestEntry(NamedTuple):
    """One row of a list, as it is written."""

    source: SourceFile
    line: int
    path: str
    label: str
    split: str = ""
    context: str = ""
    unit: str = ""
    is_bare: bool = False
    """Whether it is a line of a path and a label, and no row of a table."""


def read_listed(file: Path, named: Mapping[str, str]) -> Collection:
    """`named` gives the headers that the user chose, which must be there."""
    find = OnDisk(file.parent)
    entries = read_entries(SourceFile(file.name, str(file)), named)
    return as_collection(entries, lambda entry: find(entry.path), file.parent)


def read_entries(file: SourceFile, named: Mapping[str, str], *, may_lack_labels: bool = False) -> list[ManifestEntry]:
    """An entry's label is empty only where the file's own form, or `may_lack_labels`, allows that."""
    if not named and (lines := _path_label_lines(file)):
        return lines
    table, one_hot = _labelled_table(file, named)
    needed = ["path", *(["label"] * (one_hot is None and not may_lack_labels)), "split"]
    entries = []
    for position, (line, record) in enumerate(table.records()):
        if empty := [role for role in needed if record.get(role) == ""]:
            first = table.rows[position][1][0]
            raise UserError(f"{file}, line {line} ('{first}'), has no {empty[0]}; fill it in or delete the line")
        if one_hot is not None:
            record["label"] = one_hot[position]
        entries.append(ManifestEntry(file, line, is_bare=False, **record))
    return entries


def _labelled_table(file: SourceFile, named: Mapping[str, str]) -> tuple[TableFile, list[str] | None]:
    """The table, and its labels if each class has a column."""
    columns = {role: (named[role],) if role in named else names for role, names in HEADERS.items()}
    if is_roboflows := file.path.name.lower() == "_classes.csv":  # in which a class may have the name of a role
        columns = {role: names if role in ("path", *named) else () for role, names in columns.items()}
    try:
        return _with_split(read_table(file, columns, dict.fromkeys(["path", "label", *named]))), None
    except MissingColumns as error:
        if error.absent.keys() == {"label"} and "label" not in named:
            table = _with_split(read_table(file, columns, ["path", *named]))
            if (labels := one_hot_labels(table, is_certain=is_roboflows)) is not None:
                return table, labels
        raise _with_advice(error, file, named) from None


def _with_split(table: TableFile) -> TableFile:
    """A column of train and test gives the split whatever it is called. One that is all empty gives none."""
    if "split" in table.positions and not any(cells[table.positions["split"]] for _, cells in table.rows):
        del table.positions["split"]
    elif "split" not in table.positions:
        for at in sorted(set(range(len(table.header))) - set(table.positions.values())):
            splits = {SPLIT_NAMES.get(cells[at].lower()) for _, cells in table.rows}
            if "train" in splits and None not in splits:
                table.positions.setdefault("split", at)
    return table


def _with_advice(error: MissingColumns, file: SourceFile, named: Mapping[str, str]) -> MissingColumns:
    absent = dict(error.absent)
    options = ",".join(f"{role}=COLUMN" for role in absent)
    if {"path", "label"} <= absent.keys() and "split" not in (*error.found, *named):
        absent["split"] = "split"  # there is no header at all
    advice = f". Add a header, or name your columns, as in Manifest:file=...,{options}"
    return MissingColumns(file, absent, error.found, advice)


def _path_label_lines(file: SourceFile) -> list[ManifestEntry]:
    """Lines such as `sketch/ant/1.jpg 0`, with no header; nothing if the file is of another kind."""
    if file.path.suffix.lower() not in LIST_SUFFIXES:
        return []
    lines = enumerate(map(str.strip, unicodedata.normalize("NFC", read_text(file)).split("\n")), 1)
    matches = {line: PATH_AND_LABEL.fullmatch(text) for line, text in lines if text and not text.startswith("#")}
    if not any(matches.values()) or _has_header(file):
        return []
    entries = []
    for line, match in matches.items():
        if match is None:
            raise UserError(f"{file}, line {line}, is not a picture's path and a label, as in 'ant/1.jpg 0'; mend it")
        if re.fullmatch(r"-?\d+([\s,]+-?\d+)+", match[2]):
            raise UserError(f"{file}, line {line}, gives a picture several labels ('{match[2]}'); {ONE_LABEL}")
        entries.append(ManifestEntry(file, line, match[1], match[2], is_bare=True))
    return entries


def _has_header(file: SourceFile) -> bool:
    try:
        return bool(read_table(file, HEADERS, ["path", "label"]))
    except MissingColumns:
        return False


def as_collection(
    entries: Sequence[ManifestEntry], find: Callable[[ManifestEntry], SourceFile | None], base: Path
) -> Collection:
    """`base` is where paths start, for a message."""
    notes = []
    if bare := [entry.path for entry in entries if not entry.label]:
        notes.append(f"Pictures left out, having no label: {len(bare):,} ({some(bare)}).")
    if not (entries := [entry for entry in entries if entry.label]):
        raise UserError(f"no picture that is listed in {base} has a label ({some(bare)}); give each its class")
    notes += check_single_labels(entries[0].source, (entry.label for entry in entries))
    notes += missing_value_notes("class", (entry.label for entry in entries))
    notes += missing_value_notes("context", (entry.context for entry in entries))
    notes += missing_value_notes("unit", (entry.unit for entry in entries))
    entries, respelt = _with_units_spelt_alike(entries)
    notes += [f"Units that are spelt nearly alike count as one: {some(respelt)}."] * bool(respelt)
    examples = sorted(_examples(entries, find, base))
    return Collection(_named_by_folders(examples) if all(entry.is_bare for entry in entries) else examples, notes)


def _with_units_spelt_alike(entries: Sequence[ManifestEntry]) -> tuple[list[ManifestEntry], list[str]]:
    """P7 and p7, or 7 and 7.0, would otherwise fall on two sides of a split. Also gives the pairs that were joined."""
    first: dict[str, str] = {}
    units = sorted({entry.unit for entry in entries})
    usual = {unit: first.setdefault(re.sub(r"^(\d+)\.0$", r"\1", folded(unit)), unit) for unit in units}
    pairs = [f"{usual[unit]!r} and {unit!r}" for unit in units if usual[unit] != unit]
    return [entry._replace(unit=usual[entry.unit]) for entry in entries], pairs


def _examples(
    entries: Sequence[ManifestEntry], find: Callable[[ManifestEntry], SourceFile | None], base: Path
) -> Iterator[Example]:
    # 0 and 1 alone could mean either order, so numbers count only when all three are there.
    written = {split: plain_name(split) for split in {entry.split for entry in entries}}
    numbered = set(written.values()) >= NUMBERED_SPLITS.keys()
    splits, missing = {"": "", **SPLIT_NAMES, **(NUMBERED_SPLITS if numbered else {})}, []
    first_entries: dict[tuple[str, str | None], ManifestEntry] = {}
    for entry in entries:
        if (split := splits.get(written[entry.split])) is None:
            raise UserError(
                f"{entry.source}, line {entry.line}, has the split '{entry.split}'; write train, val or test (or 0, 1 "
                "and 2, if all three occur)"
            )
        if (file := find(entry)) is None:
            missing.append(entry)
            continue
        if (first := first_entries.setdefault((file.location, file.member), entry)).label != entry.label:
            place = f"{first.line}" if first.source == entry.source else f"{first.line} of {first.source.name}"
            raise UserError(
                f"{entry.source} gives {file.name} two labels, on lines {place} and {entry.line}; {ONE_LABEL}"
            )
        yield Example(file, split, entry.label, entry.context, entry.unit)
    if missing:
        names = [f"{listed_name(e.path)} (line {e.line})" for e in missing if e.source == missing[0].source]
        raise UserError(f"{missing[0].source} lists missing pictures: {some(names, 20)}. Give paths relative to {base}")


def _named_by_folders(examples: list[Example]) -> list[Example]:
    """Numbered classes take their folders' names, if each has one folder name of its own."""
    pairs = {(example.label, example.file.path.parent.name) for example in examples}
    name_of = dict(pairs)
    if len(pairs) == len(set(name_of.values()) - {""}) and all(map(str.isdecimal, name_of)):
        return [example._replace(label=name_of[example.label]) for example in examples]
    return examples
