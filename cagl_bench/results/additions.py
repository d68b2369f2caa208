"""What flags add to a table: more sheets when printed, more columns in CSV."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import published, selection_effect, shifted_bias
from .scores import View
from .sheets import Sheet, score_sheet
from .tables import Row, Table
from .targets import Targets


@dataclass(frozen=True)
class Additions:
    published: bool = False
    compare: str | None = None
    selection_effect: bool = False
    test_bias: Sequence[float] = ()

    def __post_init__(self) -> None:
        shifted_bias.check_biases(self.test_bias)

    def views(self, view: View) -> list[View]:
        """The views that must be built to show `view` with these additions."""
        rules = selection_effect.NEEDED_RULES if self.selection_effect else ()
        return [view, *(dataclasses.replace(view, selection=rule) for rule in rules)]

    def csv_columns(self) -> list[str]:
        columns = [*published.COLUMNS] if self.published else []
        if self.compare is not None:
            from .comparison import COLUMNS

            columns += COLUMNS
        columns += selection_effect.COLUMNS if self.selection_effect else ()
        return [*columns, *dict.fromkeys(map(shifted_bias.column_name, self.test_bias))]


class Section:
    """The table at one position of a view, with its additions."""

    def __init__(self, views: Mapping[View, list[Table]], view: View, position: int, additions: Additions) -> None:
        table = self.table = views[view][position]
        self._published = published.Published(table) if additions.published else None
        self.targets = Targets(table)
        self._parts: list[Any] = []
        if additions.compare is not None:
            from .comparison import Comparison, find_baseline  # scipy takes a second to import

            self._parts.append(Comparison(table, find_baseline(additions.compare, views[view])))
        if additions.selection_effect:
            by_rule = {other.selection: views[other][position] for other in additions.views(view)}
            self._parts.append(selection_effect.SelectionEffect(by_rule))
        if additions.test_bias:
            self._parts.append(shifted_bias.ShiftedBias(table, additions.test_bias))

    def sheets(self) -> list[Sheet]:
        scores = score_sheet(self.table)
        if self._published:
            self._published.annotate(scores)
        self.targets.annotate(scores)
        return [scores, *(part.sheet() for part in self._parts)]

    def columns(self, row: Row, column: str) -> dict[str, Any]:
        parts = filter(None, [self._published, self.targets, *self._parts])
        return {name: value for part in parts for name, value in part.columns(row, column).items()}


def sections(views: Mapping[View, list[Table]], view: View, additions: Additions) -> list[Section]:
    return [Section(views, view, position, additions) for position in range(len(views[view]))]
