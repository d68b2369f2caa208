"""`--format csv`: a line for each cell, with the columns that flags add."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..plugin.fields import as_assignments
from ..protocol.selection import RULES
from ..results.score_table import ScoreTable
from ..store.plan import Cell
from . import published
from .additions import Additions, TableSection
from .formats import as_csv


def csv_of(lines: Iterable[dict[str, Any]]) -> str:
    lines = list(lines)
    return as_csv(lines, dict.fromkeys(name for line in lines for name in line))


def csv_lines(section: TableSection, additions: Additions) -> Iterator[dict[str, Any]]:
    """The section may have more additions than are asked for here."""
    table, view, columns = section.table, section.table.view, additions.csv_columns()
    last_columns = ["rank_among_equals"] if additions.compare is not None else []
    last_columns += published.LAST_COLUMNS if additions.published else ()
    for row, setting, score in table.shown_scores():
        cell = row.cells.get(setting, row.about)
        added = {k: value for sheet in section.sheets.values() for k, value in sheet.csv[row.label, setting].items()}
        yield {
            "dataset": cell.dataset,
            "setting": setting,
            "algorithm": row.label,
            "selection": view.selection,
            "metric": view.metric,
            "mean": score.mean,
            "std": score.spread(view.error),
            "n": len(score.values),
            "n_expected": score.n_expected,
            **{name: added.get(name) if additions.published else None for name in ("published_mean", "published_std")},
            "error": view.error,
            "select_by": view.select_by,
            "options": cell.shown_options,
            "supervision": " ".join(cell.supervision),
            "overrides": as_assignments(cell.overrides),
            "official_data": str(cell.official).lower(),
            **{name: added.get(name) for name in columns},
            "n_runs": score.n_runs,
            "n_runs_expected": score.n_runs_expected,
            "warnings": " ".join(table.warnings_about(row.label, setting)),
            **_supervision(cell, table),
            **{name: added.get(name) for name in last_columns},
            **{name: value for name, value in added.items() if name.startswith("acc_on_")},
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
    return {
        "context_labels": " ".join(use for use, is_used in contexts.items() if is_used),
        "validation_pictures": " ".join(use for use, is_used in pictures.items() if is_used),
        "pretrained": given.pretrained,
        "draws": given.draws,
    }
