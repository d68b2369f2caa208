"""`--published`: the papers' figures (published*.csv), and how our runs differ from theirs (published.toml)."""

import csv
import functools
import re
import statistics
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, NamedTuple

from ..plugin.fields import as_assignments, as_text
from ..plugin.registry import normal_name
from ..results.score_table import AVERAGE, ScoreRow, ScoreTable, counted
from ..results.supervision import frozen_backbone
from ..store.plan import Cell
from .sheets import Sheet

COLUMNS = ("published_source", "published_note", "published_differs")
LAST_COLUMNS = ("published_metric", "published_backbone")


class PublishedFigure(NamedTuple):
    mean: float
    std: float | None
    source: str
    note: str
    features: str = ""
    """The frozen backbone that it was measured on, or `any`."""

    @property
    def paper(self) -> dict[str, Any]:
        return _protocols()["sources"][self.source]

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.std is None else f" ± {self.std:.1f}")


def _lines(file: str) -> Iterator[dict[str, str]]:
    return csv.DictReader(files(__package__).joinpath(file).read_text("utf-8").splitlines())


@functools.cache
def _figures() -> dict[tuple[str, str, str, str], PublishedFigure]:
    """By data set, setting, row and features."""
    return {
        (line["dataset"], line["setting"], normal_name(name), features): PublishedFigure(
            float(line["mean"]), float(line["std"]) if line["std"] else None, line["source"], line["note"], features
        )
        for line in (*_lines("published.csv"), *_lines("published_photographs.csv"))
        for features in line.get("features", "").split("|")
        for name in line["rows"].split("|")
    }


@functools.cache
def _domainbed_figures() -> dict[tuple[str, str, str], list[PublishedFigure]]:
    """By rule, data set and row: a figure for each domain, and one for their average."""
    return {
        (line["selection"], line["dataset"], normal_name(line["row"])): [
            PublishedFigure(float(mean), float(error), f"domainbed-{line['selection']}", "")
            for mean, error in zip(line["means"].split(), line["errors"].split(), strict=True)
        ]
        for line in _lines("published_domainbed.csv")
    }


@functools.cache
def _protocols() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("published.toml").read_text("utf-8"))


def _figures_of(row: ScoreRow, table: ScoreTable) -> dict[str, PublishedFigure]:
    """By column: those of the table's metric, and all from the source that has most of them."""
    found = {column: _find_figure(row, column, table.view.selection) for column in table.columns}
    fitting = {at: f for at, f in found.items() if f and f.paper.get("metric", "acc") == table.view.metric}
    source = statistics.mode([figure.source for figure in fitting.values()] or [""])
    return {column: figure for column, figure in fitting.items() if figure.source == source}


def _find_figure(row: ScoreRow, column: str, selection: str) -> PublishedFigure | None:
    """By the row's label, so that an ablation or a grid point does not get the figure of the whole method."""
    label = re.sub(r" \[.*\]$", "", row.stored_label)  # the folder's name, which tells pooled rows apart
    cell, backbone = row.about, frozen_backbone(row.about)
    # PACS is in another paper too.
    if cell.options.get("recipe") != "domainbed" and any(key[0] == cell.dataset and not key[3] for key in _figures()):
        kinds = (backbone, "any", "") if backbone else ("",)
        return next(filter(None, (_figures().get((cell.dataset, column, normal_name(label), k)) for k in kinds)), None)
    name, columns = normal_name(label.removeprefix("domainbed:")), [*cell.contexts, AVERAGE]
    by_rule = (_domainbed_figures().get((rule, cell.dataset, name)) for rule in (selection, "train_val"))
    figures = next(filter(None, by_rule), [])
    return figures[columns.index(column)] if column in columns and len(columns) == len(figures) else None


def add_published(table: ScoreTable, sheet: Sheet) -> None:
    """Put the figures into the table's own sheet."""
    papers, everyone, owners = [], set(), defaultdict[str, dict[str, None]](dict)
    for row, column, _ in table.shown_scores():
        if (figure := _figures_of(row, table).get(column)) is None:
            continue
        paper, differences = figure.paper, list(dict.fromkeys(_differences(table, row, column, figure)))
        papers.append(paper)
        everyone.add(row.label)
        sheet.entries[row.label, column].details.append(f"[{figure}]")
        values = {"mean": figure.mean, "std": figure.std, "source": paper["citation"], "note": figure.note}
        values.update(metric=paper.get("metric", "acc"), backbone=paper.get("backbone"), differs="; ".join(differences))
        sheet.csv[row.label, column] |= {f"published_{name}": value for name, value in values.items()}
        remarks = [f"Unlike the paper: {text}" for text in differences]
        remarks += [f"Source: {paper['citation']}"] if "backbone" in paper else []
        remarks += [f"Published figure: {figure.note}"] if figure.note else []
        for remark in remarks:
            owners[remark][row.label] = None
    if not papers:
        sheet.notes.append("No published figure is known for these cells.")
        return
    sources = "; ".join(dict.fromkeys(paper["citation"] for paper in papers))
    remark = _protocols()["datasets"][table.cells[0].dataset].get("remark", "")
    measure = "accuracy" if table.view.metric == "acc" else table.view.metric
    sheet.notes[:0] = [
        f"[In brackets]: the published {measure}, from {sources}. {remark}".strip(),
        *(text + ("." if set(who) == everyone else f" ({', '.join(who)}).") for text, who in owners.items()),
    ]


def _differences(table: ScoreTable, row: ScoreRow, column: str, figure: PublishedFigure) -> Iterator[str]:
    paper, view = _protocols()["datasets"][row.about.dataset] | figure.paper, table.view
    for cell in [row.cells[column]] if column in row.cells else row.cells.values():
        yield from _cell_differences(cell, paper, figure)
    if (n := len(row.scores[column].by_trial)) and n != paper.get("trials", n):
        yield f"the budget is {counted(n, 'trial')}, not {paper['trials']}"
    by = f" by {view.select_by}" if table.chosen_by not in ("acc", None) else ""
    theirs = paper["selection"] + (f" by {paper['select_by']}" if "select_by" in paper else "")
    if view.selection + by != theirs:
        yield f"selection is {view.selection}{by}, not {theirs}"
    if view.error != (error := paper.get("error", "std")) and figure.std is not None:
        yield f"the ± is {view.error}, not {error}"


def _cell_differences(cell: Cell, paper: dict[str, Any], figure: PublishedFigure) -> Iterator[str]:
    frozen, recipe = frozen_backbone(cell), cell.recipe | cell.overrides
    if frozen and frozen != figure.features:
        yield f"the backbone is frozen {frozen}, not {paper.get('backbone', 'a network that is trained on the pixels')}"
    elif not frozen and "backbone" in paper and cell.recipe:
        weights = "pretrained" if recipe["pretrained"] else "random"
        yield f"ours is {recipe['network']} from {weights} weights under our recipe; theirs is {paper['backbone']}"
    if not cell.official:
        yield "the data is not the official release"
    yield from paper.get("always_differs", ())
    expected, changed = paper.get("options", {}), cell.variant.split(", ")
    for name, value in cell.options.items():
        assignment = as_assignments({name: value})
        if name in expected and value != expected[name]:
            yield f"{assignment}, not {as_text(expected[name])}"
        elif name not in (*expected, "features") and assignment in changed:
            yield f"the data set has {assignment}"
    yield from (
        f"it is older than {name}={expected[name]}" for name in paper.get("since", ()) if name not in cell.options
    )
    if not cell.recipe:
        yield "the runs do not record their recipe, which may be another"
    if cell.overrides:
        yield f"the recipe or budget is changed to {as_assignments(cell.overrides)}"
    if cell.tuned:
        yield f"set by hand to {as_assignments(cell.tuned)}"
    draws = len({run.draw for run in cell.runs})
    budget = f"the budget is {counted(draws, 'hyper-parameter draw')}"
    if paper.get("searched"):
        yield f"{budget} of our own recipe"
    elif draws != paper.get("draws", 1):
        yield f"{budget}, not {paper.get('draws', 'one setting')}"
    elif "draws" not in paper and cell.runs[0].draw:
        yield f"the hyper-parameters are those of random draw {cell.runs[0].draw}"
