"""What `collect_results` prints."""

import dataclasses
from collections.abc import Sequence

from ..errors import UserError
from ..results.runs import Results
from ..results.scores import TableView
from ..results.tables import build_views, check_scores
from .additions import Additions, sections
from .csv_table import csv_lines, csv_of
from .formats import RENDERERS, printed
from .paper import PaperLayout

FORMATS = (*RENDERERS, "csv", "html")
NO_ADDITIONS = Additions()


def report(results: Results, view: TableView, output_format: str = "text", additions: Additions = NO_ADDITIONS) -> str:
    if output_format == "html":
        from .page.build import build_page

        return build_page(results, view, additions)
    views = build_views(results, additions.views(view))
    check_scores(views[view], view)
    parts = sections(views, view, additions)
    if output_format == "csv":
        return csv_of(line for part in parts for line in csv_lines(part, additions))
    return printed([sheet for part in parts for sheet in part.sheets.values()], output_format)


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
    views = build_views(results, additions.views(view))
    layout = PaperLayout(views[view], rows, columns)
    views = {other: layout.arranged(tables) for other, tables in views.items()}
    check_scores(views[view], view)
    additions = dataclasses.replace(additions, ties=True)
    parts = sections(views, view, additions)
    if output_format == "csv":
        found = ((part.table.title, line) for part in parts for line in csv_lines(part, additions))
        lines = {(title, line["algorithm"], line["setting"]): line for title, line in found}
        return csv_of(
            lines[key] | {"column": layout.heading(column)}
            for name in layout.names.values()
            for column in layout.columns
            if (key := (column.title, name, column.setting)) in lines
        )
    joined = layout.joined(views[view], [part.sheets.pop("scores") for part in parts])
    return printed([joined, *(sheet for part in parts for sheet in part.sheets.values())], output_format)
