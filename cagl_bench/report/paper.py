"""`--rows` and `--columns`: which of them a table or a chart for a paper holds, in what order and under what names."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from ..errors import UserError, unknown_name
from ..plugin.registry import normal_name
from ..results.score_table import ScoreRow, ScoreTable
from ..results.warnings import find_warnings

T = TypeVar("T")


class PaperColumn(NamedTuple):
    title: str
    """Of its table."""
    setting: str
    heading: str = ""


class PaperLayout:
    """Each of `rows` and `columns` is a name, or `NAME=DISPLAY NAME`. With none, all are shown."""

    def __init__(
        self,
        tables: Sequence[ScoreTable],
        rows: Sequence[str] = (),
        columns: Sequence[str] = (),
        is_brief: bool = False,
    ) -> None:
        """If it `is_brief`, and no columns are named, held-out domains beside other data sets show as their average."""
        self.columns = _chosen_columns(tables, columns)
        averaged = {t.title: t.average for t in tables if t.average and t.ranked(t.average)}
        if is_brief and not columns and len(tables) > 1:
            kept = (column for column in self.columns if averaged.get(column.title, column.setting) == column.setting)
            self.columns = [column._replace(heading=column.title * (column.title in averaged)) for column in kept]
        self.has_all_rows = not rows
        titles = {column.title for column in self.columns}
        labels = {row.label: [row.label] for table in tables if table.title in titles for row in table.rows}
        pairs = [_parse("row", text, labels) for text in rows] or [([label], "") for label in labels]
        _refuse_repeats("row", [label for (label,), _ in pairs], "name it once")
        self.names = {label: shown or label for (label,), shown in pairs}
        """Each row's display name, by its label."""
        _refuse_repeats("display name", self.names.values(), "give each row its own")

    def arranged(self, tables: Sequence[ScoreTable]) -> list[ScoreTable]:
        """Those with a chosen column. Their bold type, notes and warnings are then about what is shown."""
        by_title = {table.title: table for table in tables}
        shown = [self._arranged(by_title[title]) for title in dict.fromkeys(column.title for column in self.columns)]
        # A row has the same rivals in every column, even where a data set has no scene to give it.
        with_scene = {cell.row for table in shown for cell in table.cells if "scene" in cell.supervision}
        for table in shown:
            for place, given in table.givens.items():
                if place[0] in with_scene and "scene" not in given.supervision:
                    table.givens[place] = given._replace(supervision=tuple(sorted({*given.supervision, "scene"})[::-1]))
        return shown

    def _arranged(self, table: ScoreTable) -> ScoreTable:
        columns = [column.setting for column in self.columns if column.title == table.title]
        average = table.average if table.average in columns else None
        by_label, rows = {row.label: row for row in table.rows}, []
        for row in (by_label[label] for label in self.names if label in by_label):
            name = self.names[row.label]
            cells = {
                setting: dataclasses.replace(cell, row=name)
                for setting, cell in row.cells.items()
                if setting in columns or average
            }
            scores = {setting: score for setting, score in row.scores.items() if setting in (*cells, average)}
            if cells:
                rows.append(ScoreRow(name, cells, scores, row.stored_label))
        if not rows:
            raise UserError(f"none of these --rows has a result in {table.title}; leave it out with --columns")
        skipped = table.skipped
        if not self.has_all_rows:
            skipped = [(self.names[label], why) for label, why in skipped if label in self.names]
        arranged = dataclasses.replace(table, columns=columns, rows=rows, skipped=skipped, average=average)
        arranged.warnings = find_warnings(arranged)
        return arranged

    def name_of(self, title: str) -> str:
        """What the caption and the notes call a data set: the headings of its columns, if the user gave them all."""
        headings = [column.heading for column in self.columns if column.title == title]
        return " and ".join(headings) if all(headings) else title

    def heading(self, column: PaperColumn) -> str:
        if column.heading:
            return column.heading
        if column.setting and all(other.title == column.title for other in self.columns):
            return column.setting
        return f"{column.title} {column.setting}".strip()


def _chosen_columns(tables: Sequence[ScoreTable], texts: Sequence[str]) -> list[PaperColumn]:
    known: dict[str, list[PaperColumn]] = {}
    everything = [PaperColumn(table.title, setting) for table in tables for setting in table.columns]
    for column in everything:
        names = [column.title, f"{column.title}/{column.setting}", column.setting] if column.setting else [column.title]
        for name in dict.fromkeys(names):
            known.setdefault(name, []).append(column)
    for table in tables:  # a title's options may be left out, unless they tell two tables apart
        if [other.cells[0].dataset for other in tables].count(dataset := table.cells[0].dataset) == 1:
            known.setdefault(dataset, known[table.title])
        for setting in filter(None, table.columns):
            twins = [other for other in tables if other.cells[0].dataset == dataset and setting in other.columns]
            if len(twins) == 1:
                known.setdefault(f"{dataset}/{setting}", [PaperColumn(table.title, setting)])
    chosen = []
    for text in texts:
        columns, heading = _parse("column", text, known)
        if heading and len(columns) > 1:
            example = f"{columns[0].title}/{columns[0].setting}={heading}"
            raise UserError(f"'{text}' names {len(columns)} columns; give each its own heading, as in '{example}'")
        chosen += [column._replace(heading=heading) for column in columns]
    _refuse_repeats(
        "column", (f"{column.title}/{column.setting}".removesuffix("/") for column in chosen), "name it once"
    )
    return chosen or everything


def _parse(kind: str, text: str, known: Mapping[str, T]) -> tuple[T, str]:
    """A name may hold `=` itself, so the longest one that fits is meant."""
    ends = [len(text), *(k for k in reversed(range(len(text))) if text[k] == "=")]
    for end in ends:
        if names := matching(text[:end], known):
            return known[names[0]], text[end + 1 :]
    raise unknown_name(kind, text[: ends[-1]] or text, known)


def matching(name: str, known: Iterable[str]) -> list[str]:
    """The name itself, or else the only one that is spelt nearly so."""
    known = list(known)
    alike = [other for other in known if normal_name(other) == normal_name(name) and normal_name(name)]
    return [name] if name in known else alike if len(alike) == 1 else []


def _refuse_repeats(kind: str, names: Iterable[str], fix: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise UserError(f"the {kind} '{name}' comes {count} times; {fix}")
