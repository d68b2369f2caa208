"""`--format html`: one page that holds every view, its charts' numbers and the figures of `analyze`."""

import base64
import dataclasses
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

from ...protocol.catalogue import BUILT_IN, Usual
from ...protocol.selection import RULES, find_rule
from ..additions import Additions, sections
from ..loading import Results
from ..recorded import stored_metrics
from ..scores import View
from ..tables import Table, build_views, check_scores
from .charts import chart_data

ANALYSIS_FOLDER = "analysis"
MAX_FIGURE_BYTES = 5_000_000  # a third more once encoded


def build_page(results: Results, view: View, additions: Additions) -> str:
    find_rule(view.selection)
    view = dataclasses.replace(view, metric=_first_metric(results, view))
    names = dict.fromkeys([*BUILT_IN, *stored_metrics(cell for cell, _ in results.cells), view.metric])
    wanted = [dataclasses.replace(view, selection=rule, metric=metric) for rule in RULES for metric in names]
    views = build_views(results, wanted, groups=True)
    check_scores(views[view], view)
    scored = [other for other in wanted if other == view or not all(table.is_empty for table in views[other])]
    rules, metrics = (list(dict.fromkeys(getattr(v, name) for v in scored)) for name in ("selection", "metric"))
    offered = {other: views[other] for other in wanted if other.selection in rules and other.metric in metrics}
    additions = dataclasses.replace(additions, selection_effect=True)
    sheets = {other: [part.sheets() for part in sections(views, other, additions)] for other in offered}
    figures, left_out = _figures(results)

    def source(name: str) -> str:
        return files(__package__).joinpath(name).read_text("utf-8")

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.from_string(source("page.html")).render(
        name=results.name,
        shown=view,
        rules=rules,
        metrics=metrics,
        tables=views[view],
        sheets=sheets,
        n_runs=len({run.folder.path for _, runs in results.cells for run in runs}),
        problems=_problems(views[view]),
        figures=figures,
        left_out=left_out,
        charts=chart_data(results, offered),
        style=source("page.css"),
        script=source("page_charts.js") + source("page.js"),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"  # safe in any encoding of a redirect


def _first_metric(results: Results, view: View) -> str:
    """If the tables have different metrics of their own, the switch gets an entry that stands for those."""
    cells = [cell for cell, _ in results.cells]
    titles = {cell.title for cell in cells}
    names = {view.of([cell for cell in cells if cell.title == title]).metric for title in titles} or {"acc"}
    return names.pop() if len(names) == 1 else Usual("usual")


def _problems(tables: list[Table]) -> list[tuple[str, str, str, str]]:
    return [
        (str(cell), problem.run.plan.path, problem.state, problem.cause)
        for table in tables
        for row in table.rows
        for setting, cell in row.cells.items()
        for problem in row.scores[setting].problems
    ]


def _figures(results: Results) -> tuple[list[dict[str, Any]], list[str]]:
    """The pictures that fit into the page, and the names of the rest."""
    roots: dict[Path, None] = dict.fromkeys(run.root for _, runs in results.cells for run in runs)
    figures, left_out, room = [], [], MAX_FIGURE_BYTES
    for root in roots:
        for path in sorted((root / ANALYSIS_FOLDER).rglob("*.png")):
            name = path.relative_to(root.parent if len(roots) > 1 else root).as_posix()
            if (size := path.stat().st_size) > room:
                left_out.append(name)
            else:
                room -= size
                figures.append({"name": name, "data": base64.b64encode(path.read_bytes()).decode()})
    return figures, left_out
