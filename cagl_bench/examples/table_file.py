"""Reading a table as people, spreadsheets and exports write it: CSV, JSON Lines, or a labelling tool's export."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..sources.cells import from_text_cell
from ..sources.files import SourceFile
from ..sources.pictures import is_picture
from .exports import UnreadableTable, json_records, xml_records
from .listing import some

DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 50
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".xml", *JSON_SUFFIXES)
Rows = list[tuple[int, list[str]]]
Columns = Mapping[str, Sequence[str]]
"""For each role, the headers that it may have, the best first."""


class MissingColumns(UnreadableTable):
    def __init__(self, file: object, absent: Mapping[str, str], found: Sequence[str], advice: str = "") -> None:
        options = ",".join(f"{role}=COLUMN" for role in absent)
        super().__init__(
            f"{file} has no column {' or '.join(map(repr, absent.values()))} (found: {some(found, 12) or 'nothing'})"
            + (advice or f". Add a header, or name your columns, as in Manifest:file=...,{options}")
        )


@dataclass(frozen=True)
class TableFile:
    file: SourceFile
    header: list[str]
    """As it is written."""
    rows: Rows
    """Each with the line that it starts on, and as long as the header."""
    positions: dict[str, int]
    """The column of each role that has one."""

    def records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line, and its value for each role that has a column."""
        for line, cells in self.rows:
            record = {role: cells[position] for role, position in self.positions.items()}
            # A name may hold a line break, but rows that a stray quote has swallowed hold delimiters too.
            broken = [value for value in record.values() if "\n" in value and not is_picture(value)]
            if any(mark in value for value in broken for mark in DELIMITERS):
                raise UnreadableTable(f"{self.file}, line {line}, has a value that spans lines; close its quote")
            yield line, record


def read_table(file: Path | SourceFile, columns: Columns, required: Collection[str]) -> TableFile:
    """The header is the first row that, under some delimiter, has the required roles. Else raises MissingColumns."""
    file = SourceFile(file.name, str(file)) if isinstance(file, Path) else file
    text = read_text(file)
    readings: Iterable[Iterator[tuple[int, list[str]]]] = (_csv_rows(file, text, mark) for mark in DELIMITERS)
    if file.name.lower().endswith((".xml", *JSON_SUFFIXES)):
        readings = [_record_rows((xml_records if file.path.suffix.lower() == ".xml" else json_records)(file, text))]
    wanted = {role: [plain_header(name) for name in names] for role, names in columns.items()}
    nearest: tuple[int, int, list[str]] = (0, 0, [])
    for rows in readings:
        for _, cells in itertools.islice(rows, MOST_TITLE_ROWS):
            header = [plain_header(cell) for cell in cells]
            positions = {} if any(map(is_picture, cells)) else _positions(header, wanted)
            if positions.keys() >= set(required):
                repeated = [header[at] for at in positions.values() if header.count(header[at]) > 1]
                if repeated:
                    raise UnreadableTable(f"{file} has two columns called '{repeated[0]}'; rename one")
                return _table(file, cells, list(rows), positions)
            nearest = max(nearest, (len(positions), len(header), cells), key=lambda row: row[:2])
    found = _positions([plain_header(cell) for cell in nearest[2]], wanted)
    absent = {role: next(iter(wanted[role]), role) for role in required if role not in found}
    raise MissingColumns(file, absent, nearest[2])


def read_text(file: SourceFile) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(file.read()), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise UnreadableTable(f"{file} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    except OSError as error:
        raise UnreadableTable(f"cannot read {file} ({error.strerror}); give the path of a CSV file") from None


def plain_header(name: str) -> str:
    return re.sub(r"[\s._-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower())


def _positions(header: list[str], wanted: Columns) -> dict[str, int]:
    found = [name.replace("_", "") for name in header]
    positions = {}
    for role, names in wanted.items():
        keys = [key for key in (name.replace("_", "") for name in names) if key in found]
        if keys:
            positions[role] = found.index(keys[0])
    return positions


def _table(file: SourceFile, header: list[str], rows: Rows, positions: dict[str, int]) -> TableFile:
    while not header[-1]:
        header.pop()
    if not rows:
        raise UnreadableTable(f"{file} has no rows below its header; list one picture a row")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise UnreadableTable(
                f"{file}, line {line}, has more values than columns; put quotes around a value like 'a,b'"
            )
        cells[:] = [*cells, *[""] * len(header)][: len(header)]
    return TableFile(file, header, rows, positions)


def _csv_rows(file: SourceFile, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty."""
    text += "\n\n"  # an empty last row, unless an open quote swallows it with all the rows before it
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line, last_line = 1, text.count("\n")
    try:
        for row in reader:
            cells = [from_text_cell(_tidy(cell)) for cell in row]
            if any(cells):
                yield line, cells
            if reader.line_num == last_line and row:
                raise csv.Error("a quote is not closed")
            line = reader.line_num + 1
    except csv.Error as error:
        raise UnreadableTable(f"{file}, line {line}, is not valid CSV ({error}); mend it") from None


def _record_rows(objects: list[tuple[int, dict[str, Any]]]) -> Iterator[tuple[int, list[str]]]:
    """All the keys as a header, and then each object's values."""
    keys = list(dict.fromkeys(key for _, value in objects for key in value))
    yield 0, keys
    yield from ((line, [_json_cell(value.get(key)) for key in keys]) for line, value in objects if value)


def _json_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if value is None or value != value:  # pandas writes NaN
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _tidy(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _tidy(cell: str) -> str:
    if "\\udc" in cell:  # as we write a byte of a name that is not UTF-8
        cell = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda escape: chr(int(escape[1], 16)), cell)
    return unicodedata.normalize("NFC", cell).strip()
