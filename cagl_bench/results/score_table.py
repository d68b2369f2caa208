"""One data set's table of scores, as plain data. `tables` builds it, and the package `report` prints it."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ..protocol.metric_catalogue import Metric, find_metric
from ..protocol.selection import RULES
from ..store.plan import Cell
from .recorded_metrics import stored_metrics
from .scores import ERRORS, Score, TableView
from .supervision import MARKS, Supervision, draws_by_trial, given_to, searched_recipe

AVERAGE = "average"
T = TypeVar("T")
Place = tuple[str, str]
"""A row's label and a setting."""


class TableWarning(NamedTuple):
    """`row` and `setting` are empty if it is about the whole table. Several cells may share one `text`."""

    kind: str
    table: str
    row: str
    setting: str
    text: str


@dataclass(eq=False)
class ScoreRow:
    label: str
    cells: dict[str, Cell] = field(default_factory=dict)
    scores: dict[str, Score] = field(default_factory=dict)
    """By setting, with the average over domains where there is one."""
    stored_label: str = ""
    """The label in the results, which a table for a paper may replace with a display name."""

    def __post_init__(self) -> None:
        self.stored_label = self.stored_label or self.label

    @property
    def about(self) -> Cell:
        return next(iter(self.cells.values()))

    @functools.cached_property
    def marks(self) -> str:
        departs = any(cell.overrides or searched_recipe(cell) for cell in self.cells.values())
        marks = [mark for need, (mark, _) in MARKS.items() if need in self.about.supervision]
        if departs:
            marks.append("*")
        if self.about.caveat:
            marks.append("§")
        return "".join(marks)

    @property
    def marked_label(self) -> str:
        return f"{self.label} {self.marks}".strip()


@dataclass
class ScoreTable:
    title: str
    view: TableView
    columns: list[str]
    rows: list[ScoreRow]
    skipped: list[tuple[str, str]]
    average: str | None = None
    """The column of the average over domains, if there is one."""
    warnings: list[TableWarning] = field(default_factory=list)

    @property
    def metric(self) -> Metric:
        return self.view.shown

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells.values()]

    @functools.cached_property
    def scored_cells(self) -> list[tuple[Place, Cell, Score]]:
        return [((row.label, at), cell, row.scores[at]) for row in self.rows for at, cell in row.cells.items()]

    def shown_scores(self) -> list[tuple[ScoreRow, str, Score]]:
        """Row by row, with each one's column. The averages are among them."""
        return [(row, at, row.scores[at]) for row in self.rows for at in self.columns if at in row.scores]

    @property
    def is_empty(self) -> bool:
        return not any(score.values for row in self.rows for score in row.scores.values())

    @functools.cached_property
    def searches(self) -> bool:
        """Whether the rule chose among several draws anywhere."""
        counts = (count for cell in self.cells for count in draws_by_trial(cell).values())
        return RULES[self.view.selection].uses_every_draw and any(count > 1 for count in counts)

    @property
    def chosen_by(self) -> str | None:
        """The metric that the rule went by, if it had a choice to make."""
        rule = RULES[self.view.selection]
        chooses = rule.chooses_checkpoint or self.searches
        return self.view.select_by if chooses and rule.selects_by(self.view.select_by) else None

    def protocol(self) -> str:
        view, rule = self.view, RULES[self.view.selection]
        counts = sorted({score.n_expected for row in self.rows for score in row.scores.values()})
        trials = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0])
        unit = "fresh seed" if all(score.fresh_seeds for *_, score in self.scored_cells) else "trial"
        over = f"one {unit}" if counts == [1] else f"mean ± {ERRORS[view.error]} over {trials} {unit}s"
        how = rule.description if self.searches else rule.of_one_draw or rule.description
        if self.cells[0].given_validation:
            how = how.replace("a validation split of the test distribution", "the given validation split")
        by = f", by {self.chosen_by}" if self.chosen_by not in ("acc", None) else ""
        return f"Test {self.metric.heading(view.metric)}, {over}. Selection: {view.selection} ({how}{by})."

    @functools.cached_property
    def givens(self) -> dict[tuple[str, str], Supervision]:
        """By each cell's row and setting."""
        return {(cell.row, cell.setting): given_to(cell, self.view.selection) for cell in self.cells}

    @functools.cached_property
    def selection_metrics_with_contexts(self) -> list[str]:
        """Those that the rule read and that need context labels."""
        if not (self.chosen_by and any(cell.contexts for cell in self.cells)):
            return []
        sight, stored = RULES[self.view.selection].sight, stored_metrics(self.cells)
        names = [self.chosen_by] if self.view.chooser.needs_contexts else []
        return names + [name for name in (sight.metrics if sight else ()) if find_metric(name, stored).needs_contexts]

    def given(self, row: ScoreRow, settings: Iterable[str]) -> frozenset[Supervision]:
        return frozenset(self.givens[row.label, setting] for setting in settings)

    def ranked(self, column: str) -> list[ScoreRow]:
        """The rows that have a score in this column, the best first."""
        scored = [row for row in self.rows if column in row.scores and row.scores[column].values]
        return sorted(scored, key=lambda row: -self.metric.sign * (row.scores[column].mean or 0))

    def contests(self, column: str) -> dict[frozenset[Supervision], list[ScoreRow]]:
        """The complete rows of this column, by what they were given, the best first."""
        rivals = defaultdict(list)
        for row in self.ranked(column):
            if not row.scores[column].is_incomplete and not row.about.caveat:
                rivals[self.given(row, [column] if column in row.cells else row.cells)].append(row)
        return rivals

    def best(self, column: str) -> set[str]:
        """The rows that lead this column among two or more complete ones that were given the same."""

        def shown(row: ScoreRow) -> float:
            return round(row.scores[column].mean or 0, row.scores[column].digits)

        contests = (rows for rows in self.contests(column).values() if len(rows) > 1)
        return {row.label for rows in contests for row in rows if shown(row) == shown(rows[0])}

    def who(self, places: Iterable[Place]) -> str:
        """The cells' names, with a row's settings left out if it is all of them."""
        settings: dict[str, dict[str, None]] = defaultdict(dict)
        for label, setting in places:
            settings[label][setting] = None
        whole = {row.label for row in self.rows if len(settings.get(row.label, ())) == len(row.cells)}
        if len(whole) == len(self.rows) > 1:
            return "all rows"
        return "; ".join(label if label in whole else f"{label} at {', '.join(at)}" for label, at in settings.items())

    def warnings_about(self, row: str, column: str) -> list[str]:
        """For one cell. An average has those of its whole row."""
        ours = (warning for warning in self.warnings if warning.row in ("", row))
        return texts(w for w in ours if not w.row or column in (w.setting, self.average))

    def mark_notes(self) -> list[str]:
        """For the sheets that follow this table's own. Each may be copied alone, so each has the warnings."""
        marks = ["The marks are those of the table of scores."] if any(row.marks for row in self.rows) else []
        return marks + texts(self.warnings)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count} {noun}"


def texts(warnings: Iterable[TableWarning]) -> list[str]:
    return list(dict.fromkeys(warning.text for warning in warnings))


def grouped(texts: Iterable[tuple[Place, T]]) -> dict[T, list[Place]]:
    """The places of each text that is not empty, so that it is said once."""
    places = defaultdict(list)
    for place, text in texts:
        if text:
            places[text].append(place)
    return places
