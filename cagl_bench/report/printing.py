"""What `collect_results` prints."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import UserError
from ..results.runs import Results
from ..results.scores import TableView
from ..results.tables import build_views, check_scores
from .additions import Additions, TableSection, sections
from .csv_table import csv_lines, csv_of
from .formats import RENDERERS, printed
from .main_table import main_sheet
from .paper import PaperLayout, matching

FORMATS = (*RENDERERS, "csv", "html")
NO_ADDITIONS = Additions()


def report(
    results: Results,
    view: TableView,
    output_format: str = "text",
    additions: Additions = NO_ADDITIONS,
    more: Sequence[TableView] = (),
) -> str:
    """The tables of `more` views follow. A page has them all anyway."""
    if output_format == "html":
        from .page.build import build_page

        return build_page(results, view, additions)
    views, parts = build_views(results, [other for one in (view, *more) for other in additions.views(one)]), []
    for one in (view, *more):
        check_scores(views[one], one)
        parts += sections(views, one, additions)
    if output_format == "csv":
        return csv_of(line for part in parts for line in csv_lines(part, additions))
    return printed([sheet for part in parts for sheet in part.sheets.values()], output_format)


def paper_report(
    results: Results,
    asked: Sequence[TableView],
    output_format: str,
    additions: Additions,
    rows: Sequence[str],
    columns: Sequence[str],
) -> str:
    """One table of these rows and columns under each view's metric; then the sheets that `additions` ask for."""
    if output_format == "html":
        raise UserError("a table for a paper is no page; choose another --format, or narrow the page with --algorithms")
    views = build_views(results, [other for view in asked for other in additions.views(view)])
    layout = PaperLayout(views[asked[0]], rows, columns, is_brief=output_format != "csv")
    if additions.compare and rows and not matching(additions.compare, {*layout.names, *layout.names.values()}):
        raise UserError(f"the baseline {additions.compare} is not among the --rows; add it")
    views = {other: layout.arranged(tables) for other, tables in views.items()}
    for view in asked:
        check_scores(views[view], view)
    additions = dataclasses.replace(additions, ties=True)
    by_metric = [sections(views, view, additions) for view in asked]
    if output_format == "csv":
        return csv_of(line for parts in by_metric for line in _lines_in_order(layout, parts, additions))
    main = main_sheet(layout, by_metric, results.name)
    # Over several data sets, the arrows of the main table stand for the comparisons.
    left_out = ("scores", "compare") if len(by_metric[0]) > 1 else ("scores",)
    others = (sheet for parts in by_metric for part in parts for k, sheet in part.sheets.items() if k not in left_out)
    return printed([main, *others], output_format)


def _lines_in_order(layout: PaperLayout, parts: list[TableSection], additions: Additions) -> Iterator[dict[str, Any]]:
    found = ((part.table.title, line) for part in parts for line in csv_lines(part, additions))
    lines = {(title, line["algorithm"], line["setting"]): line for title, line in found}
    for name, column in itertools.product(layout.names.values(), layout.columns):
        if (key := (column.title, name, column.setting)) in lines:
            yield lines[key] | {"column": layout.heading(column)}
