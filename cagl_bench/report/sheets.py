"""Tables as plain cells of text, which every format can print."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..results.score_table import Place, ScoreRow, ScoreTable
from ..results.scores import Score
from .notes import table_notes


@dataclass
class SheetEntry:
    text: str
    bold: bool = False
    value: float | None = None
    """What the entry sorts by."""
    details: list[str] = field(default_factory=list)
    """Printed after the text, or in smaller lines beneath it."""


@dataclass
class Sheet:
    """With no rows, the caption says why."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[SheetEntry]]
    notes: list[str] = field(default_factory=list)
    spans: list[str] = field(default_factory=list)
    """For each heading, its first words if LaTeX may set them once above neighbouring columns."""
    entries: dict[Place, SheetEntry] = field(default_factory=dict)
    """Those of `rows` that stand for a cell of a table."""
    csv: dict[Place, dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    """What the sheet adds to each cell's line of CSV."""

    @property
    def notes_with_bold(self) -> list[str]:
        """For the formats that can show bold type."""
        if not any(entry.bold for row in self.rows for entry in row):
            return self.notes
        bold = "Bold: the best mean among complete cells with the same supervision, pretraining and number of draws."
        return [bold, *self.notes]


def grid(table: ScoreTable, title: str, caption: str, entry: Callable[[ScoreRow, str], SheetEntry]) -> Sheet:
    """A sheet with the table's rows and columns."""
    header = ["Algorithm", *(column or table.view.metric for column in table.columns)]
    entries = {(row.label, column): entry(row, column) for row in table.rows for column in table.columns}
    rows = [[SheetEntry(row.marked_label), *(entries[row.label, at] for at in table.columns)] for row in table.rows]
    return Sheet(title, caption, header, rows, entries=entries)


def score_sheet(table: ScoreTable) -> Sheet:
    best = {column: table.best(column) for column in table.columns}

    def entry(row: ScoreRow, column: str) -> SheetEntry:
        score = row.scores.get(column)
        if score is None or score.mean is None:
            return SheetEntry("" if column == table.average else _why_empty(score))
        return SheetEntry(score.counted_text(table.view.error), row.label in best[column], score.mean)

    sheet = grid(table, table.title, table.protocol(), entry)
    sheet.notes = table_notes(table)
    return sheet


def _why_empty(score: Score | None) -> str:
    if score is None:
        return "not run"
    if failures := [problem for problem in score.problems if problem.state == "failed"]:
        return "diverged" if all(problem.cause.startswith("diverged") for problem in failures) else "failed"
    if score.problems:
        return "not run" if all(problem.state == "not launched" for problem in score.problems) else "missing"
    return "n/a"
