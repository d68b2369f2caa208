"""`--format csv`: a line for each cell, with the columns that flags add."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..plugin.fields import as_assignments
from ..protocol.selection import RULES
from ..results.score_table import ScoreTable
from ..store.plan import Cell
from . import published
from .additions import Additions, TableSection
from .formats import as_csv

CSV_COLUMNS = [
    "dataset",
    "setting",
    "algorithm",
    "selection",
    "metric",
    "mean",
    "std",
    "n",
    "n_expected",
    "published_mean",
    "published_std",
    "error",
    "select_by",
    "options",
    "supervision",
    "overrides",
    "official_data",
]
SUPERVISION_COLUMNS = ("context_labels", "validation_pictures", "pretrained", "draws")
LAST_CSV_COLUMNS = ["n_runs", "n_runs_expected", "warnings", *SUPERVISION_COLUMNS]
"""After those that flags add, which so keep their positions."""


def csv_of(parts: Sequence[TableSection], additions: Additions) -> str:
    """The sections may have more additions than are asked for here."""
    unasked = {} if additions.published else {"published_mean": None, "published_std": None}
    return as_csv((row | unasked for part in parts for row in csv_rows(part)), csv_columns(parts, additions))


def csv_columns(parts: Sequence[TableSection], additions: Additions) -> list[str]:
    columns = CSV_COLUMNS + additions.csv_columns() + LAST_CSV_COLUMNS
    columns += ["rank_among_equals"] if additions.compare is not None else ()
    columns += published.LAST_COLUMNS if additions.published else ()
    added = (name for part in parts for values in part.sheets["scores"].csv.values() for name in values)
    return columns + list(dict.fromkeys(name for name in added if name.startswith("acc_on_")))


def csv_rows(section: TableSection) -> Iterator[dict[str, Any]]:
    table = section.table
    for row, setting, score in table.shown_scores():
        cell = row.cells.get(setting, row.about)
        added = (sheet.csv[row.label, setting] for sheet in section.sheets.values())
        yield {
            "dataset": cell.dataset,
            "setting": setting,
            "algorithm": row.label,
            "mean": score.mean,
            "std": score.spread(table.view.error),
            "n": len(score.values),
            "options": cell.shown_options,
            "supervision": " ".join(cell.supervision),
            "overrides": as_assignments(cell.overrides),
            "official_data": str(cell.official).lower(),
            "warnings": " ".join(table.warnings_about(row.label, setting)),
            **_supervision(cell, table),
            **{name: getattr(score, name) for name in ("n_expected", "n_runs", "n_runs_expected")},
            **{name: getattr(table.view, name) for name in ("selection", "metric", "select_by", "error")},
            **{name: value for values in added for name, value in values.items()},
        }


def _supervision(cell: Cell, table: ScoreTable) -> dict[str, Any]:
    given, rule = table.givens[cell.row, cell.setting], RULES[table.view.selection]
    selects_by_domain = cell.domains and table.chosen_by and not rule.own_score
    contexts = {
        "training": "context" in given.supervision,
        "batches": given.balanced_by_context,
        "validation": "validation_context" in given.supervision,
        "selection": bool(table.selection_metrics_with_contexts or selects_by_domain),
    }
    pictures = {
        "fitted": bool({"validation", "validation_context"} & {*given.supervision}),
        "selection": "val" in rule.splits and bool(table.chosen_by),
    }
    uses = (" ".join(name for name, is_used in flags.items() if is_used) for flags in (contexts, pictures))
    return dict(zip(SUPERVISION_COLUMNS, (*uses, given.pretrained, given.draws), strict=True))
