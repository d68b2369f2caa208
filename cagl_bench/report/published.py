"""`--published`: the papers' figures (published*.csv), and how our runs differ from theirs (published.toml)."""

import csv
import functools
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, NamedTuple

from ..plugin.fields import as_assignments, as_text
from ..plugin.registry import normal_name
from ..results.score_table import AVERAGE, ScoreRow, ScoreTable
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

    @property
    def paper(self) -> dict[str, Any]:
        return _protocols()["sources"][self.source]

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.std is None else f" ± {self.std:.1f}")


@functools.cache
def _figures() -> dict[tuple[str, str, str], PublishedFigure]:
    return _read("published.csv") | _read("published_photographs.csv")


@functools.cache
def _read(file: str, features: str = "") -> dict[tuple[str, str, str], PublishedFigure]:
    lines = files(__package__).joinpath(file).read_text("utf-8").splitlines()
    return {
        (line["dataset"], line["setting"], normal_name(name)): PublishedFigure(
            float(line["mean"]), float(line["std"]) if line["std"] else None, line["source"], line["note"], features
        )
        for line in csv.DictReader(lines)
        if features in line.get("features", "").split("|")
        for name in line["rows"].split("|")
    }


@functools.cache
def _domainbed_figures() -> dict[tuple[str, str, str], list[PublishedFigure]]:
    """By rule, data set and row: a figure for each domain, and one for their average."""
    lines = files(__package__).joinpath("published_domainbed.csv").read_text("utf-8").splitlines()
    return {
        (line["selection"], line["dataset"], normal_name(line["row"])): [
            PublishedFigure(float(mean), float(error), f"domainbed-{line['selection']}", "")
            for mean, error in zip(line["means"].split(), line["errors"].split(), strict=True)
        ]
        for line in csv.DictReader(lines)
    }


def _domainbed_figure(cell: Cell, label: str, column: str, selection: str) -> PublishedFigure | None:
    """Under the table's own rule, if DomainBed has it."""
    name, columns = normal_name(label.removeprefix("domainbed:")), [*cell.contexts, AVERAGE]
    found = (_domainbed_figures().get((rule, cell.dataset, name)) for rule in (selection, "train_val"))
    figures = next(filter(None, found), [])
    return figures[columns.index(column)] if column in columns and len(columns) == len(figures) else None


@functools.cache
def _protocols() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("published.toml").read_text("utf-8"))


def find_figure(row: ScoreRow, column: str, selection: str = "train_val") -> PublishedFigure | None:
    """By the row's label, so that an ablation or a grid point does not get the figure of the whole method."""
    label = re.sub(r" \[.*\]$", "", row.stored_label)  # the folder's name, which tells pooled rows apart
    # PACS is in another paper too.
    if row.about.options.get("recipe") == "domainbed" or all(key[0] != row.about.dataset for key in _figures()):
        return _domainbed_figure(row.about, label, column, selection)
    key, backbone = (row.about.dataset, column, normal_name(label)), frozen_backbone(row.about)
    for features in (backbone, "any") if backbone else ():
        if figure := _read("published_photographs.csv", features).get(key):
            return figure
    return _figures().get(key)


class PublishedFigures:
    def __init__(self, table: ScoreTable) -> None:
        self.table = table
        self.figures = {
            (row.label, column): figure
            for row in table.rows
            for column in row.scores
            if (figure := find_figure(row, column, table.view.selection))
        }

    def columns(self, row: ScoreRow, column: str) -> dict[str, Any]:
        if (figure := self.figures.get((row.label, column))) is None:
            return {}
        values = {"mean": figure.mean, "std": figure.std, "source": figure.paper["citation"], "note": figure.note}
        values.update(metric=figure.paper.get("metric", "acc"), backbone=figure.paper.get("backbone"))
        values["differs"] = "; ".join(self._differences(row, column, figure))
        return {f"published_{name}": value for name, value in values.items()}

    def annotate(self, sheet: Sheet) -> None:
        """Put the figures into the table's own sheet."""
        if not self.figures:
            sheet.notes.append("No published figure is known for these cells.")
            return
        owners: dict[str, dict[str, None]] = defaultdict(dict)
        for row, entries in zip(self.table.rows, sheet.rows, strict=True):
            for column, entry in zip(self.table.columns, entries[1:], strict=True):
                if figure := self.figures.get((row.label, column)):
                    entry.details.append(f"[{figure}]")
                    remarks = [f"Unlike the paper: {text}" for text in self._differences(row, column, figure)]
                    if "backbone" in figure.paper:
                        remarks.append(f"Source: {figure.paper['citation']}")
                    for remark in [*remarks, *([f"Published figure: {figure.note}"] if figure.note else [])]:
                        owners[remark][row.label] = None
        everyone = {label for label, _ in self.figures}
        sources = "; ".join(dict.fromkeys(figure.paper["citation"] for figure in self.figures.values()))
        remark = _protocols()["datasets"][self.table.rows[0].about.dataset].get("remark", "")
        metrics = {figure.paper.get("metric", "acc") for figure in self.figures.values()}
        measure = "accuracy" if metrics == {"acc"} else " or ".join(sorted(metrics))
        sheet.notes[:0] = [
            f"[In brackets]: the published {measure}, from {sources}. {remark}".strip(),
            *(text + ("." if set(who) == everyone else f" ({', '.join(who)}).") for text, who in owners.items()),
        ]

    def _differences(self, row: ScoreRow, column: str, figure: PublishedFigure) -> list[str]:
        paper = _protocols()["datasets"][row.about.dataset] | figure.paper
        view = self.table.view
        found: list[str] = []
        for cell in [row.cells[column]] if column in row.cells else row.cells.values():
            found += _backbone_differences(cell, paper, figure)
            found += _cell_differences(cell, paper)
        if (n := len(row.scores[column].by_trial)) and n != paper.get("trials", n):
            found.append(f"the budget is {n} trial{'s' * (n > 1)}, not {paper['trials']}")
        by = f" by {view.select_by}" if self.table.chosen_by not in ("acc", None) else ""
        theirs = paper["selection"] + (f" by {paper['select_by']}" if "select_by" in paper else "")
        if view.selection + by != theirs:
            found.append(f"selection is {view.selection}{by}, not {theirs}")
        if view.metric != (metric := paper.get("metric", "acc")):
            found.append(f"the metric is {view.metric}, not {metric}")
        if view.error != (error := paper.get("error", "std")) and figure.std is not None:
            found.append(f"the ± is {view.error}, not {error}")
        return list(dict.fromkeys(found))


def _backbone_differences(cell: Cell, paper: dict[str, Any], figure: PublishedFigure) -> Iterator[str]:
    frozen, recipe = frozen_backbone(cell), cell.recipe | cell.overrides
    if frozen and frozen != figure.features:
        yield f"the backbone is frozen {frozen}, not {paper.get('backbone', 'a network that is trained on the pixels')}"
    elif not frozen and "backbone" in paper and cell.recipe:
        weights = "pretrained" if recipe["pretrained"] else "random"
        yield f"ours is {recipe['network']} from {weights} weights under our recipe; theirs is {paper['backbone']}"


def _cell_differences(cell: Cell, paper: dict[str, Any]) -> Iterator[str]:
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
    if not cell.recipe:
        yield "the runs do not record their recipe, which may be another"
    if cell.overrides:
        yield f"the recipe or budget is changed to {as_assignments(cell.overrides)}"
    if cell.tuned:
        yield f"set by hand to {as_assignments(cell.tuned)}"
    draws = len({run.draw for run in cell.runs})
    if paper.get("searched"):
        yield f"the budget is {draws} hyper-parameter draw{'s' * (draws > 1)} of our own recipe"
    elif "draws" in paper:
        if draws != paper["draws"]:
            yield f"the budget is {draws} hyper-parameter draw{'s' * (draws > 1)}, not {paper['draws']}"
    elif draws > 1:
        yield f"the budget is {draws} hyper-parameter draws, not one setting"
    elif cell.runs and cell.runs[0].draw:
        yield f"the hyper-parameters are those of random draw {cell.runs[0].draw}"
