"""Reading a CSV manifest as people and spreadsheets write it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import UserError
from ..sources.files import SourceFile
from .listing import SPLIT_NAMES, Example, plain_name, some

DELIMITERS = ",;\t|"
NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}  # as in Waterbirds and CelebA
Rows = list[tuple[int, list[str]]]


def read_manifest(file: Path, columns: Mapping[str, str], *, needs_context: bool = False) -> list[Example]:
    """`columns` gives the header of each of path, label, split and context. The order of rows plays no part."""
    headers = {role: _header(name) for role, name in columns.items()}
    required = {role: name for role, name in headers.items() if role != "context" or needs_context}
    header, rows = _table(file, required)
    if repeated := [name for name in headers.values() if header.count(name) > 1]:
        raise UserError(f"{file} has two columns called '{repeated[0]}'; rename one")
    records = []
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UserError(f"{file}, line {line}, has more values than columns; put quotes around a value like 'a,b'")
        by_name = dict(zip(header, cells, strict=False))
        record = {role: by_name.get(name, "") for role, name in headers.items()}
        if any("\n" in value for value in record.values()):
            raise UserError(f"{file}, line {line}, has a value that spans lines; close its quote")
        if empty := [role for role in ("path", "label", "split") if not record[role]]:
            raise UserError(f"{file}, line {line} ('{cells[0]}'), has no {empty[0]}; fill it in or delete the line")
        records.append((line, record))
    if not records:
        raise UserError(f"{file} has no rows below its header; list one picture a row")
    return sorted(_examples(file, records))


def _examples(file: Path, records: list[tuple[int, dict[str, str]]]) -> Iterator[Example]:
    # 0 and 1 alone could mean either order, so numbers count only when all three are there.
    numbered = {plain_name(record["split"]) for _, record in records} >= NUMBERED_SPLITS.keys()
    splits, missing = {**SPLIT_NAMES, **(NUMBERED_SPLITS if numbered else {})}, []
    labels: dict[str, tuple[int, str]] = {}
    for line, record in records:
        if (split := splits.get(plain_name(record["split"]))) is None:
            raise UserError(
                f"{file}, line {line}, has the split '{record['split']}'; write train, val or test (or 0, 1 and 2, "
                "if all three occur)"
            )
        name = record["path"].replace("\\", "/").removeprefix("./")
        first_line, label = labels.setdefault(name, (line, record["label"]))
        if label != record["label"]:
            raise UserError(f"{file} gives {name} two labels, on lines {first_line} and {line}; keep one")
        # macOS writes accents in file names as separate characters.
        places = (os.path.join(file.parent, form) for form in (name, unicodedata.normalize("NFD", name)))
        if location := next(filter(os.path.isfile, places), None):
            yield Example(SourceFile(name, location), split, label, record["context"])
        else:
            missing.append(f"{name} (line {line})")
    if missing:
        raise UserError(f"{file} lists missing pictures: {some(missing, 20)}. Give paths relative to {file.parent}")


def _table(file: Path, required: Mapping[str, str]) -> tuple[list[str], Rows]:
    """The header is the first row that, under some delimiter, holds the required names."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise UserError(f"cannot read {file} ({error.strerror}); give the path of a CSV file") from None
    nearest: list[str] = []
    for delimiter in DELIMITERS:
        rows = _rows(file, text, delimiter)
        for _, cells in rows:
            header = [_header(cell) for cell in cells]
            if set(required.values()) <= set(header):
                while not header[-1]:
                    header.pop()
                return header, list(rows)
            nearest = max(nearest, header, key=lambda row: (len(set(required.values()) & set(row)), len(row)))
    absent = {role: name for role, name in required.items() if name not in nearest}
    raise UserError(
        f"{file} has no column {' or '.join(map(repr, absent.values()))} (found: {some(nearest, 12) or 'nothing'}). "
        f"Add a header, or name your columns, as in Manifest:file=...,{','.join(f'{role}=COLUMN' for role in absent)}"
    )


def _rows(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line that it starts on."""
    text += "\n\n"  # an empty last row, unless an open quote swallows it with all the rows before it
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line, last_line = 1, text.count("\n")
    try:
        for row in reader:
            if any(cells := [unicodedata.normalize("NFC", cell).strip() for cell in row]):
                yield line, cells
            if reader.line_num == last_line and row:
                raise csv.Error("a quote is not closed")
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{file}, line {line}, is not valid CSV ({error}); mend it") from None


def _header(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())
