"""What `collect_results` prints."""

from collections.abc import Iterator
from typing import Any

from ..plugin.fields import as_assignments
from .formats import RENDERERS, as_csv
from .loading import Results
from .scores import View
from .sheets import score_sheet
from .tables import Table, build_tables

CSV_COLUMNS = [
    *("dataset", "setting", "algorithm", "selection", "metric", "mean", "std", "n", "n_expected"),
    *("published_mean", "published_std", "error", "select_by", "options", "supervision", "overrides", "official_data"),
]


def report(results: Results, view: View, output_format: str = "text") -> str:
    tables = build_tables(results, view)
    if output_format == "csv":
        return as_csv((row for table in tables for row in _csv_rows(table)), CSV_COLUMNS)
    return "\n\n".join(RENDERERS[output_format](score_sheet(table)) for table in tables) + "\n"


def _csv_rows(table: Table) -> Iterator[dict[str, Any]]:
    for row in table.rows:
        for setting in filter(row.scores.__contains__, table.columns):
            score, cell = row.scores[setting], row.cells.get(setting, row.about)
            yield {
                **{"dataset": cell.dataset, "setting": setting, "algorithm": row.label, **vars(table.view)},
                **{"mean": score.mean, "std": score.spread(table.view.error)},
                **{"n": len(score.values), "n_expected": score.n_expected, "options": cell.variant},
                **{"supervision": " ".join(cell.supervision), "overrides": as_assignments(cell.overrides)},
                "official_data": str(cell.official).lower(),
            }
