"""What `collect_results` prints."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..errors import UserError
from ..plugin.fields import as_assignments
from ..results import supervision
from ..results.loading import Results
from ..results.scores import TableView
from ..results.tables import build_views, check_scores
from . import published
from .additions import Additions, TableSection, sections
from .formats import RENDERERS, as_csv
from .paper import PaperLayout
from .sheets import Sheet

FORMATS = (*RENDERERS, "csv", "html")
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
LAST_CSV_COLUMNS = ["n_runs", "n_runs_expected", "warnings", *supervision.COLUMNS]
"""After those that flags add, which so keep their positions."""
NO_ADDITIONS = Additions()


def report(results: Results, view: TableView, output_format: str = "text", additions: Additions = NO_ADDITIONS) -> str:
    if output_format == "html":
        from .page.build import build_page

        return build_page(results, view, additions)
    views = build_views(results, additions.views(view), brief=not additions.test_bias)
    check_scores(views[view], view)
    parts = sections(views, view, additions)
    if output_format == "csv":
        return csv_of(parts, additions)
    return printed([sheet for part in parts for sheet in part.sheets()], output_format)


def paper_report(
    results: Results,
    view: TableView,
    output_format: str,
    additions: Additions,
    rows: Sequence[str],
    columns: Sequence[str],
) -> str:
    """One table of these rows and columns, with its ties marked; then the sheets that `additions` ask for."""
    if output_format == "html":
        raise UserError("a table for a paper is no page; choose another --format, or narrow the page with --algorithms")
    views = build_views(results, additions.views(view), brief=not additions.test_bias)
    layout = PaperLayout(views[view], rows, columns)
    views = {other: layout.arranged(tables) for other, tables in views.items()}
    check_scores(views[view], view)
    additions = dataclasses.replace(additions, ties=True)
    parts = sections(views, view, additions)
    if output_format == "csv":
        cells = {(part.table.title, row["algorithm"], row["setting"]): row for part in parts for row in _csv_rows(part)}
        lines = (
            cells[key] | {"column": layout.heading(column)}
            for name in layout.names.values()
            for column in layout.columns
            if (key := (column.title, name, column.setting)) in cells
        )
        return as_csv(lines, [*_csv_columns(parts, additions), "column"])
    joined = layout.joined(views[view], [part.scores() for part in parts])
    return printed([joined, *(sheet for part in parts for sheet in part.added_sheets())], output_format)


def printed(sheets: Iterable[Sheet], output_format: str) -> str:
    return "\n\n".join(map(RENDERERS[output_format], sheets)) + "\n"


def csv_of(parts: Sequence[TableSection], additions: Additions) -> str:
    return as_csv((row for part in parts for row in _csv_rows(part)), _csv_columns(parts, additions))


def _csv_columns(parts: Sequence[TableSection], additions: Additions) -> list[str]:
    columns = CSV_COLUMNS + additions.csv_columns() + LAST_CSV_COLUMNS
    columns += ["rank_among_equals"] if additions.compare is not None else ()
    columns += published.LAST_COLUMNS if additions.published else ()
    columns += dict.fromkeys(name for part in parts for name in part.targets.csv_columns())
    return columns


def _csv_rows(section: TableSection) -> Iterator[dict[str, Any]]:
    table = section.table
    for row in table.rows:
        for setting in filter(row.scores.__contains__, table.columns):
            score, cell = row.scores[setting], row.cells.get(setting, row.about)
            yield {
                "dataset": cell.dataset,
                "setting": setting,
                "algorithm": row.label,
                "mean": score.mean,
                "std": score.spread(table.view.error),
                "n": len(score.values),
                "n_expected": score.n_expected,
                "options": cell.variant,
                "supervision": " ".join(cell.supervision),
                "overrides": as_assignments(cell.overrides),
                "official_data": str(cell.official).lower(),
                "n_runs": score.n_runs,
                "n_runs_expected": score.n_runs_expected,
                "warnings": " ".join(table.warnings_about(row.label, setting)),
                **supervision.columns(cell, table),
                **vars(table.view),
                **section.columns(row, setting),
            }
