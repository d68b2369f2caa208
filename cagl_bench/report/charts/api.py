"""Charts for notebooks and files."""

import io
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import altair as alt

from ...errors import UserError, unknown_name
from ...protocol.metric_catalogue import USUAL
from ...results.loading import load_folders
from ...results.runs import Results
from ...results.score_table import ScoreTable
from ...results.scores import ERRORS, TableView
from ...results.tables import build_views, check_scores
from ...store.outputs import OutputKind, write_numbered
from ..paper import PaperLayout, matching
from . import FILE_FORMATS, KINDS
from .drawings import DRAWINGS, N_COLOURS, THEMES
from .figures import ABSENT, ChartData, ChartGatherer, file_stem, leaders, ranks_figure, settings_of

CHART_FILES = OutputKind("collect_results", "give another folder", ".cagl-charts.json")
PNG_SCALE = 2
Methods = str | Sequence[str] | None


class Charts:
    """Each method named after a kind gives an Altair chart, which a notebook shows and whose `save` writes a file.

    `dataset` and `setting` may be left out where there is only one. `methods` are rows' labels, each with an optional
    `=DISPLAY NAME`; by default they are the leaders and ERM, and in a ranking all rows.
    """

    def __init__(self, results: Results, view: TableView) -> None:
        self._gatherer = ChartGatherer()
        self._tables = build_views(results, [view], on_cell=self._gatherer.add)[view]
        check_scores(self._tables, view)

    def ranking(self, dataset: str | None = None, setting: Any = None, methods: Methods = None) -> Any:
        """Every method's mean and trials, the best first. For domains, the setting is by default their average."""
        return self._chart("ranking", dataset, setting, methods)

    def ranks(self, methods: Methods = None) -> Any:
        """Every method's rank on each data set, and their mean."""
        tables = PaperLayout(self._tables, _listed(methods)).arranged(self._tables)
        for figure in ranks_figure(tables):
            return _chart_of(figure, list(figure.series), list(figure.series)).configure(**THEMES["light"])
        raise UserError(f"these results have no such chart. {ABSENT['ranks']}")

    def settings(self, dataset: str | None = None, methods: Methods = None) -> Any:
        """The score against a numeric setting, such as the bias ratio."""
        return self._chart("settings", dataset, None, methods)

    def curves(
        self, dataset: str | None = None, setting: Any = None, methods: Methods = None, split: str = "test"
    ) -> Any:
        """The learning curves of the selected runs, on `test`, `train` or the split that the rule reads."""
        return self._chart("curves", dataset, setting, methods, split)

    def groups(self, dataset: str | None = None, setting: Any = None, methods: Methods = None) -> Any:
        """A class × context map for each method."""
        return self._chart("groups", dataset, setting, methods)

    def hparams(
        self, dataset: str | None = None, setting: Any = None, methods: Methods = None, name: str | None = None
    ) -> Any:
        """The validation score against each searched hyper-parameter, or against the one that is named."""
        return self._chart("hparams", dataset, setting, methods, name)

    def budget(self, dataset: str | None = None, setting: Any = None, methods: Methods = None) -> Any:
        """The test score against the number of draws."""
        return self._chart("budget", dataset, setting, methods)

    def save(
        self,
        folder: str | os.PathLike[str],
        formats: str | Sequence[str] = "svg",
        kinds: str | Sequence[str] = KINDS,
        methods: Methods = None,
        columns: Sequence[str] = (),
    ) -> list[Path]:
        """Writes a file for each chart and format, and returns the paths. `columns` are as in `--columns`."""
        formats, kinds = _known("format", formats, FILE_FORMATS), _known("kind of chart", kinds, KINDS)
        tables = PaperLayout(self._tables, _listed(methods), columns).arranged(self._tables)
        found = [(table, *item) for table in tables for item in self._drawn(table, kinds, bool(methods))]
        for figure in ranks_figure(tables) if "ranks" in kinds else ():
            found.append((tables[0], figure, _chart_of(figure, list(figure.series), list(figure.series))))
        if not found:
            raise UserError(f"there is no chart to write. {ABSENT[kinds[0]] if kinds else 'Name a kind.'}")
        written: list[Path] = []
        for table, figure, chart in found:
            stem = file_stem(figure, table.view)
            for suffix in formats:
                content = {f".{suffix}": _rendered(chart.configure(**THEMES["light"]), suffix)}
                written += write_numbered(CHART_FILES, Path(folder).expanduser(), stem, content, written)
        return written

    def _chart(self, kind: str, dataset: str | None, setting: Any, methods: Methods, topic: str | None = None) -> Any:
        by_title = {table.title: table for table in self._tables}
        whole = by_title[_one("dataset", dataset, list(by_title))]
        (table,) = PaperLayout([whole], _listed(methods)).arranged([whole])
        if kind == "settings" or (kind == "ranking" and table.average and setting in (None, table.average)):
            setting = None
        else:
            setting = _one("setting", setting, settings_of(table))
        found = list(self._drawn(table, [kind], bool(methods), [setting]))
        if not found:
            raise UserError(f"{table.title} has no such chart. {ABSENT[kind]}")
        if topic is not None:
            _known("split" if kind == "curves" else "hyper-parameter", topic, [figure.topic for figure, _ in found])
        charts = [chart for figure, chart in found if topic in (None, figure.topic)]
        return (charts[0] if len(charts) == 1 else alt.concat(*charts, columns=2)).configure(**THEMES["light"])

    def _drawn(
        self, table: ScoreTable, kinds: Sequence[str], all_rows: bool, settings: Sequence[str | None] = ()
    ) -> Iterator[tuple[ChartData, alt.LayerChart]]:
        for figure in self._gatherer.figures(table):
            if figure.kind in kinds and figure.setting in (settings or [figure.setting]):
                column = (table.average or table.columns[0]) if figure.setting is None else figure.setting
                labels = [row.label for row in table.rows]
                picked = labels if all_rows else leaders(table, column)
                # While there are colours enough, a method has the same one in every chart.
                if chart := _chart_of(figure, picked, labels if len(labels) <= N_COLOURS else picked):
                    yield figure, chart


def _chart_of(figure: ChartData, picked: list[str], order: list[str]) -> Any:
    """None if it has nothing of the picked methods."""
    if not (rows := figure.rows(picked, order)):
        return None
    words = figure.words | {"subtitle": list(figure.words["subtitle"])}
    height = max(figure.height, figure.row_height * len({row["method"] for row in rows}))
    return DRAWINGS[figure.drawing]({"values": rows}, words).properties(width=figure.width, height=height)


def load_charts(
    *folders: str | os.PathLike[str],
    selection: str = "test_val",
    metric: str = USUAL,
    select_by: str = USUAL,
    error: str = "std",
) -> Charts:
    """The charts of these output folders or exports. The keywords are the flags of `collect_results`."""
    if not folders:
        raise TypeError("load_charts needs an output folder")
    _known("error", error, list(ERRORS))
    results = load_folders([Path(folder).expanduser() for folder in folders])
    return Charts(results, TableView(selection, metric, select_by, error))


def _rendered(chart: Any, suffix: str) -> bytes:
    if suffix == "svg":
        chart.save(text := io.StringIO(), suffix)
        return text.getvalue().encode()
    chart.save(file := io.BytesIO(), suffix, scale_factor=PNG_SCALE if suffix == "png" else 1)
    return file.getvalue()


def _listed(names: Methods) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _known(kind: str, names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    for name in _listed(names):
        if name not in known:
            raise unknown_name(kind, name, known)
    return list(dict.fromkeys(_listed(names)))


def _one(keyword: str, name: Any, known: list[str]) -> str:
    if name is None and len(known) > 1:
        raise UserError(f"these results have several; give {keyword}= one of: {', '.join(known)}")
    if not (found := known if name is None else matching(str(name), known)):
        raise unknown_name(keyword, str(name), known)
    return found[0]
