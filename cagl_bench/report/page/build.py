"""`--format html`: one page that holds every view, its charts' numbers and the figures of `analyze`.

The collector's own code makes every table, sentence and export here. The page's script only chooses which to show.
"""

import base64
import dataclasses
import gzip
import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...protocol.metric_catalogue import BUILT_IN, Usual, find_metric
from ...protocol.selection import RULES, find_rule
from ...results.recorded_metrics import stored_metrics
from ...results.runs import Results
from ...results.score_table import ScoreTable
from ...results.scores import RunStates, Score, TableView
from ...results.tables import build_views, check_scores
from ...store.plan import Cell
from ...store.spec import file_name
from ..additions import Additions, TableSection, sections
from ..best_hparams import winners_sheet
from ..charts import drawings
from ..charts.figures import ABSENT, CAPTIONS, ChartData, ChartGatherer, file_stem, leaders, ranks_figure, settings_of
from ..comparison import find_baseline
from ..csv_table import csv_lines, csv_of
from ..formats import as_markdown
from ..latex import Line, latex_lines
from ..sheets import Sheet
from .answer import RunCounts, answer
from .shell import render_page

ANALYSIS_FOLDER = "analysis"
MAX_FIGURE_BYTES = 5_000_000  # a third more once encoded


class PageSheet(NamedTuple):
    """A sheet on the page."""

    key: str
    sheet: Sheet
    flags: str
    """Those with which `collect_results` prints it."""
    exports: dict[str, list[Line]]
    sign: int
    """-1 if lower numbers are better, and so come first in a sort."""


def build_page(results: Results, view: TableView, additions: Additions) -> str:
    find_rule(view.selection)
    view = dataclasses.replace(view, metric=_first_metric(results, view))
    stored = stored_metrics(cell for cell, _ in results.cells)
    names = dict.fromkeys([*BUILT_IN, *stored, view.metric])
    wanted = [dataclasses.replace(view, selection=rule, metric=metric) for rule in RULES for metric in names]
    gatherer, progress = ChartGatherer(), RunCounts()

    def on_cell(cell: Cell, states: RunStates, scores: dict[TableView, Score]) -> None:
        gatherer.add(cell, states, scores)
        progress.add(cell, states)

    views = build_views(results, wanted, on_cell=on_cell)
    check_scores(views[view], view)
    scored = [other for other in wanted if other == view or not all(table.is_empty for table in views[other])]
    rules, metrics = (list(dict.fromkeys(getattr(v, name) for v in scored)) for name in ("selection", "metric"))
    offered = [other for other in wanted if other.selection in rules and other.metric in metrics]
    baseline = find_baseline(additions.compare, views[view])
    answers = {_key(v): render_page("answer.html", __package__, answer=answer(views[v], baseline)) for v in offered}
    ranks = {other: ranks_figure(views[other]) for other in offered}
    everything = dataclasses.replace(additions, cost=True, selection_effect=True)
    by_table = zip(*(sections(views, other, everything) for other in offered), strict=True)
    contents = [
        _content(dict(zip(offered, parts, strict=True)), position, additions, gatherer, ranks)
        for position, parts in enumerate(by_table)
    ]
    used = {figure["drawing"] for one in contents for shown in one["views"].values() for figure in shown["figures"]}
    figures, left_out = _figures(results)
    return render_page(
        "page.html",
        __package__,
        name=_name(results),
        shown=view,
        rules={rule: RULES[rule].description for rule in rules},
        metrics={m: "each data set's own" if m == "usual" else find_metric(m, stored).description for m in metrics},
        tables=views[view],
        progress=progress,
        answer=answers[_key(view)],
        sheets="".join(
            own["views"][_key(view)]["html"] + own["winners"][view.selection]["html"] for own in contents[:1]
        ),
        captions=CAPTIONS,
        absent=ABSENT,
        has_comparison=baseline is not None,
        figures=figures,
        left_out=left_out,
        about={
            "tables": [_about(table) for table in views[view]],
            "drawings": {name: drawings.template(name) for name in sorted(used)},
            "themes": drawings.THEMES,
        },
        packed={"answers": _packed(answers)} | {str(k): _packed(content) for k, content in enumerate(contents)},
    )


def _name(results: Results) -> str:
    """A sweep that was launched with flags alone has no name of its own, but its folder has."""
    names, folders = results.name.split(" + "), [root.resolve().name for root in _roots(results)]
    return " + ".join(folders) if "sweep" in names and len(folders) == len(names) else results.name


def _roots(results: Results) -> list[Path]:
    return list(dict.fromkeys(run.root for _, runs in results.cells for run in runs))


def _first_metric(results: Results, view: TableView) -> str:
    """If the tables have different metrics of their own, the switch gets an entry that stands for those."""
    cells = [cell for cell, _ in results.cells]
    titles = {cell.title for cell in cells}
    names = {view.of([cell for cell in cells if cell.title == title], cells).metric for title in titles} or {"acc"}
    return names.pop() if len(names) == 1 else Usual("usual")


def _key(view: TableView) -> str:
    return f"{view.selection} {view.metric}"


def _about(table: ScoreTable) -> dict[str, Any]:
    return {"title": table.title, "settings": settings_of(table), "methods": [row.label for row in table.rows]}


def _content(
    parts: dict[TableView, TableSection],
    position: int,
    additions: Additions,
    gatherer: ChartGatherer,
    ranks: dict[TableView, list[ChartData]],
) -> dict[str, Any]:
    """All that the page can show of one data set."""
    pool, content = _ValuePool(), {}
    for view, section in parts.items():
        table, sheets = section.table, list(_sheets(section, view, additions))
        content[_key(view)] = {
            "html": render_page("sheets.html", __package__, sheets=sheets, position=position),
            "stem": f"{file_name(table.title)}-{view.selection}-{table.view.metric}",
            "exports": {shown.key: shown.exports for shown in sheets},
            "leaders": [leaders(table, setting) for setting in settings_of(table)],
            "figures": [pool.figure(figure, table) for figure in (*ranks[view], *gatherer.figures(table))],
            "failed": [row.label for row in table.rows if any(_has_failed(score) for score in row.scores.values())],
        }
    by_rule = {view.selection: section.table for view, section in parts.items()}
    winners = {rule: _winners(table, position) for rule, table in by_rule.items()}
    return {"views": content, "pool": list(pool), "winners": winners}


def _has_failed(score: Score) -> bool:
    return not score.values and any(problem.state == "failed" for problem in score.problems)


def _sheets(section: TableSection, view: TableView, additions: Additions) -> Iterator[PageSheet]:
    """Each with its flag alone, so that its CSV is what `collect_results` prints with that flag."""
    common = ["--selection", view.selection, "--metric", section.table.view.metric]
    if not isinstance(view.select_by, Usual):
        common += ["--select_by", view.select_by]
    if view.error != "std":
        common += ["--error", view.error]
    asked: dict[str, tuple[Additions, list[Any]]] = {
        "scores": (Additions(published=additions.published), ["--published"] if additions.published else []),
        "cost": (Additions(cost=True), ["--cost"]),
        "compare": (Additions(compare=additions.compare), ["--compare", additions.compare]),
        "bias": (Additions(test_bias=additions.test_bias), ["--test_bias", *(f"{b:g}" for b in additions.test_bias)]),
        "selection": (Additions(selection_effect=True), ["--selection_effect"]),
    }
    for key, (one, flags) in asked.items():
        if sheet := section.sheets.get(key):
            exports = _exports(sheet, csv_of(csv_lines(section, one)))
            yield PageSheet(key, sheet, shlex.join([*common, *flags]), exports, section.table.metric.sign)


def _winners(table: ScoreTable, position: int) -> dict[str, Any]:
    """They are the same under every metric, so the page holds them once for each rule."""
    sheets = []
    if sheet := winners_sheet(table):
        lines = [dict(zip(sheet.header, (entry.text for entry in row), strict=True)) for row in sheet.rows]
        flags = shlex.join(["--selection", table.view.selection, "--best_hparams"])
        sheets.append(PageSheet("winners", sheet, flags, _exports(sheet, csv_of(lines)), 1))
    html = render_page("sheets.html", __package__, sheets=sheets, position=f"{position}-winners")
    return {"html": html, "exports": {shown.key: shown.exports for shown in sheets}}


def _exports(sheet: Sheet, csv: str) -> dict[str, list[Line]]:
    """Line by line, so that the script can put the rows in the order on screen, and leave some out."""
    lines = as_markdown(sheet).split("\n")
    body = [number for number, line in enumerate(lines) if line.startswith("|")][2:]
    row_at = {number: row for row, number in enumerate(body)}
    markdown = [(line, row_at.get(number)) for number, line in enumerate(lines)]
    return {"latex": latex_lines(sheet), "markdown": markdown, "csv": [(csv.removesuffix("\n"), None)]}


class _ValuePool(dict[Any, int]):
    """Most columns and words recur in many views, so the page holds each once, and figures hold their numbers."""

    def __missing__(self, value: Any) -> int:
        self[value] = len(self)
        return self[value]

    def _numbers(self, values: Mapping[str, Any]) -> dict[str, int]:
        return {name: self[value] for name, value in values.items()}

    def figure(self, figure: ChartData, table: ScoreTable) -> dict[str, Any]:
        series = [[label, [self._numbers(columns) for columns in parts]] for label, parts in figure.series.items()]
        return vars(figure) | {
            "words": self._numbers(figure.words),
            "series": series,
            "stem": file_stem(figure, table.view),
        }


def _packed(value: Any) -> str:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 4, mtime=0)).decode()


def _figures(results: Results) -> tuple[list[dict[str, Any]], list[str]]:
    """The pictures that fit into the page, and the names of the rest."""
    roots, figures, left_out, room = _roots(results), [], [], MAX_FIGURE_BYTES
    for root in roots:
        for path in sorted((root / ANALYSIS_FOLDER).rglob("*.png")):
            name = path.relative_to(root.parent if len(roots) > 1 else root).as_posix()
            if (size := path.stat().st_size) > room:
                left_out.append(name)
            else:
                room -= size
                figures.append({"name": name, "data": base64.b64encode(path.read_bytes()).decode()})
    return figures, left_out
