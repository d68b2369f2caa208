"""What flags add to a table: more sheets when printed, more columns in CSV."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..results.score_table import ScoreRow
from ..results.scores import TableView
from ..results.tables import Views
from . import comparison, cost_sheet, leads, published, selection_effect, shifted_bias
from .sheets import Sheet, score_sheet
from .targets import HeldOutDomains


@dataclass(frozen=True)
class Additions:
    published: bool = False
    compare: str | None = None
    selection_effect: bool = False
    test_bias: Sequence[float] = ()
    cost: bool = False
    ties: bool = False

    def __post_init__(self) -> None:
        shifted_bias.check_biases(self.test_bias)

    def views(self, view: TableView) -> list[TableView]:
        """The views that must be built to show `view` with these additions."""
        rules = selection_effect.NEEDED_RULES if self.selection_effect else ()
        return [view, *(dataclasses.replace(view, selection=rule) for rule in rules)]

    def csv_columns(self) -> list[str]:
        columns = [*published.COLUMNS] if self.published else []
        columns += comparison.COLUMNS if self.compare is not None else ()
        columns += selection_effect.COLUMNS if self.selection_effect else ()
        columns += dict.fromkeys(map(shifted_bias.column_name, self.test_bias))
        columns += cost_sheet.COLUMNS if self.cost else ()
        columns += leads.COLUMNS if self.ties else ()
        return columns


class TableSection:
    """The table at one position of a view, with its additions."""

    def __init__(self, views: Views, view: TableView, position: int, additions: Additions) -> None:
        table = self.table = views[view][position]
        self._annotations: list[Any] = [published.PublishedFigures(table)] if additions.published else []
        if additions.ties:
            self._annotations.append(leads.TieMarks(table))
        self.targets = HeldOutDomains(table)
        self._annotations.append(self.targets)
        self._parts: list[Any] = []
        if additions.compare is not None:
            self._parts.append(comparison.Comparison(table, additions.compare, views[view]))
        if additions.selection_effect:
            by_rule = {other.selection: views[other][position] for other in additions.views(view)}
            self._parts.append(selection_effect.SelectionEffect(by_rule))
        if additions.test_bias:
            self._parts.append(shifted_bias.ShiftedBias(table, additions.test_bias))
        if additions.cost:
            self._parts.append(cost_sheet.CostSheet(table))

    def scores(self) -> Sheet:
        sheet = score_sheet(self.table)
        for annotation in self._annotations:
            annotation.annotate(sheet)
        return sheet

    def added_sheets(self) -> list[Sheet]:
        return [part.sheet() for part in self._parts]

    def sheets(self) -> list[Sheet]:
        return [self.scores(), *self.added_sheets()]

    def columns(self, row: ScoreRow, column: str) -> dict[str, Any]:
        parts = [*self._annotations, *self._parts]
        return {name: value for part in parts for name, value in part.columns(row, column).items()}


def sections(views: Views, view: TableView, additions: Additions) -> list[TableSection]:
    return [TableSection(views, view, position, additions) for position in range(len(views[view]))]
