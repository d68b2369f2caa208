"""Arranging scores into one table a data set, with everything that a reader must know beneath it."""

import contextlib
import functools
import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from ..errors import UserError
from ..protocol.metric_catalogue import BUILT_IN, Metric
from ..protocol.selection import RULES, check_rule
from ..store.plan import Cell
from ..store.run_folder import RunState
from .notes import MARKS, describe, draws_by_trial, searched_recipe
from .provenance import CellProvenance, origin_of
from .recorded_metrics import Reading, stored_metrics
from .runs import Results, Run
from .scores import ERRORS, Score, TableView, average, read_states, score_views, settle
from .supervision import Supervision, given_to, selection_metrics_with_contexts
from .warnings import RUN_KINDS, TableWarning, find_warnings, texts, why_no_score

AVERAGE = "average"
ALL_MARKS = (*(mark for mark, _ in MARKS.values()), "*", "§")
OnCell = Callable[
    [Cell, list[tuple[Run, RunState]], dict[TableView, Score], dict[TableView, tuple[TableView, Reading]]], None
]
"""Is given a cell, its runs' states, its score under each view, and each view as the cell's table settles it."""


@dataclass
class ScoreRow:
    label: str
    cells: dict[str, Cell] = field(default_factory=dict)
    scores: dict[str, Score] = field(default_factory=dict)
    """By setting, with the average over domains where there is one."""
    origins: dict[str, CellProvenance] = field(default_factory=dict)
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
        return (
            "".join(mark for need, (mark, _) in MARKS.items() if need in self.about.supervision)
            + "*" * departs
            + "§" * bool(self.about.caveat)
        )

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
    averaged: Cell | None = None
    """A cell of the version of the data that the average is taken over."""
    reading: Reading = Reading(BUILT_IN["acc"], BUILT_IN["acc"])  # noqa: RUF009

    @property
    def metric(self) -> Metric:
        return self.reading.metric

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells.values()]

    @property
    def is_empty(self) -> bool:
        return not any(score.values for row in self.rows for score in row.scores.values())

    def is_averaged(self, cell: Cell) -> bool:
        return self.averaged is not None and _version(cell) == _version(self.averaged)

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
        unit = "fresh seed" if all(row.scores[at].fresh_seeds for row in self.rows for at in row.cells) else "trial"
        over = f"one {unit}" if counts == [1] else f"mean ± {ERRORS[view.error]} over {trials} {unit}s"
        how = rule.description if self.searches else rule.of_one_draw or rule.description
        if self.cells[0].given_validation:
            how = how.replace("a validation split of the test distribution", "the given validation split")
        by = f", by {self.chosen_by}" if self.chosen_by not in ("acc", None) else ""
        return f"Test {self.metric.heading(view.metric)}, {over}. Selection: {view.selection} ({how}{by})."

    @functools.cached_property
    def givens(self) -> dict[tuple[str, str], Supervision]:
        """By each cell's row and setting."""
        return {(cell.row, cell.setting): given_to(cell, self) for cell in self.cells}

    @functools.cached_property
    def selects_with_contexts(self) -> bool:
        return bool(selection_metrics_with_contexts(self))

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

    @functools.cached_property
    def warnings(self) -> list[TableWarning]:
        return find_warnings(self)

    def warnings_about(self, row: str, column: str) -> list[str]:
        """For one cell. An average has those of its whole row."""
        ours = (warning for warning in self.warnings if warning.row in ("", row))
        return texts(w for w in ours if not w.row or column in (w.setting, self.average))

    def notes(self) -> list[str]:
        return describe(self) + texts(self.warnings)

    def mark_notes(self) -> list[str]:
        """For the sheets that follow this table's own. Each may be copied alone, so each has the warnings."""
        marks = ["The marks are those of the table of scores."] if any(row.marks for row in self.rows) else []
        return marks + texts(self.warnings)

    def problems(self) -> list[str]:
        return texts(warning for warning in self.warnings if warning.kind in RUN_KINDS)


def build_tables(results: Results, view: TableView) -> list[ScoreTable]:
    tables = build_views(results, [view])[view]
    check_scores(tables, view)
    return tables


def check_scores(tables: list[ScoreTable], view: TableView) -> None:
    check_rule(view.selection, view.select_by)
    scores = [(t.view, row.scores[name], cell) for t in tables for row in t.rows for name, cell in row.cells.items()]
    if scores and not any(score.values or score.problems for _, score, _ in scores):
        raise UserError(f"these runs give no score: {why_no_score(*scores[0])}")


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Records hold no cycles, yet the collector would walk all of them again and again while they are read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_garbage_collection()
def build_views(
    results: Results,
    views: Iterable[TableView],
    *,
    groups: bool = False,
    brief: bool = False,
    on_cell: OnCell | None = None,
) -> dict[TableView, list[ScoreTable]]:
    """The tables of several views, from one reading of the runs. With `brief`, metrics that no view needs may go."""
    rows: dict[TableView, dict[str, dict[str, ScoreRow]]] = {view: defaultdict(dict) for view in views}
    cells = defaultdict(list)
    for cell, _ in results.cells:
        cells[cell.title].append(cell)
    anywhere = stored_metrics(cell for cell, _ in results.cells)
    settled = {
        title: {view: settle(view, members, anywhere | stored_metrics(members)) for view in rows}
        for title, members in cells.items()
    }
    for cell, runs in results.cells:
        only_acc = brief and all(view.reads_only_acc for view, _ in settled[cell.title].values())
        states = read_states(runs, groups=groups, only_acc=only_acc and not holds_out_several(cell))
        origin, scores = origin_of(states), score_views(cell, states, rows, settled[cell.title])
        if on_cell:
            on_cell(cell, states, scores, settled[cell.title])
        for view, score in scores.items():
            row = rows[view][cell.title].setdefault(cell.row, ScoreRow(cell.row))
            row.cells[cell.setting], row.scores[cell.setting], row.origins[cell.setting] = cell, score, origin
    return {
        view: [
            _table(title, *settled[title][view], list(members.values()), results) for title, members in by_title.items()
        ]
        for view, by_title in rows.items()
    }


def _table(title: str, view: TableView, reading: Reading, rows: list[ScoreRow], results: Results) -> ScoreTable:
    columns = list(dict.fromkeys(setting for row in rows for setting in row.cells))
    skipped = [(s.row, s.reason) for s in results.skipped if s.table == title]
    table = ScoreTable(title, view, columns, rows, skipped, reading=reading)
    if all(cell.domains and cell.setting in cell.contexts for cell in table.cells):
        _add_average(table)
    elif all(column.replace(".", "", 1).isdecimal() for column in columns):
        columns.sort(key=float, reverse=True)
    return table


def holds_out_several(cell: Cell) -> bool:
    return cell.domains and "+" in cell.setting and cell.setting not in cell.contexts


def _version(cell: Cell) -> tuple[tuple[str, ...], ...]:
    return tuple(cell.contexts), tuple(cell.classes)


def _add_average(table: ScoreTable) -> None:
    """Over one version of the data: the one whose domains were most fully run, and then the one with the fewest."""
    settings = defaultdict(set)
    for cell in table.cells:
        settings[_version(cell)].add(cell.setting)
    version = min(settings, key=lambda v: (-len(settings[v]) / len(v[0]), len(v[0]), v))
    domains = version[0]
    table.averaged = next(cell for cell in table.cells if _version(cell) == version)
    table.average, taken = AVERAGE, {name.casefold() for cell in table.cells for name in cell.contexts}
    while table.average in taken:
        table.average += " of all"
    others = [name for name in table.columns if name not in domains]
    table.columns = [*(name for name in domains if name in table.columns), table.average, *others]
    for row in table.rows:
        if all(name in row.cells and table.is_averaged(row.cells[name]) for name in domains):
            row.scores[table.average] = average([row.scores[name] for name in domains])
