"""The numbers behind the page's charts, as JSON data. The page draws them itself."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from ...plugin.fields import as_text
from ...protocol.selection import METRICS, Draw, select
from ...store.plan import Cell
from ...store.run_folder import Record
from ..loading import Results, Run
from ..scores import Score, View, read_states
from ..tables import Table

MAX_CURVE_POINTS = 60
MAX_MAP_SQUARES = 2500
Finished = list[tuple[Run, tuple[Record, ...]]]


def chart_data(results: Results, views: Mapping[View, list[Table]]) -> list[dict[str, Any]]:
    """One item a table."""
    by_key: dict[tuple[str, ...], dict[str, Any]] = {}
    for cell, runs in results.cells:
        done = [(run, s.records) for run, s in read_states(runs) if s.records and not run.plan.also_held_out]
        by_key[cell.key] = {
            "classes": cell.classes,
            "contexts": cell.contexts,
            "maps": {},
            "scores": {},
            "curves": _curves(done),
            "search": _search(cell, done, next(iter(views)).select_by),
        }
    for view, tables in views.items():
        for row in (row for table in tables for row in table.rows):
            for setting, cell in row.cells.items():
                score, data = row.scores[setting], by_key[cell.key]
                data["scores"][f"{view.selection} {view.metric}"] = [
                    _round(score.mean),
                    _round(score.spread(view.error)),
                ]
                if view.selection not in data["maps"]:
                    data["maps"][view.selection] = _group_map(score)
    return [
        {
            "axis": _numeric_axis(table),
            "settings": [column for column in table.columns if any(column in row.cells for row in table.rows)],
            "rows": [
                {"label": row.label, "cells": [[setting, by_key[cell.key]] for setting, cell in row.cells.items()]}
                for row in table.rows
            ],
        }
        for table in next(iter(views.values()))
    ]


def _numeric_axis(table: Table) -> str | None:
    """The name of the option that the columns vary, if they are numbers, such as bias ratios."""
    if len(table.columns) < 2 or not all(column.replace(".", "", 1).isdecimal() for column in table.columns):
        return None
    names = table.cells[0].options
    return next((n for n in names if all(as_text(c.options.get(n)) == c.setting for c in table.cells)), "setting")


def _round(value: float | None) -> float | None:
    return None if value is None else round(value, 2)


def _mean_percent(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(100 * statistics.fmean(known), 1) if known else None


def _curves(done: Finished) -> dict[str, Any] | None:
    """The first draw's mean over trials: other draws differ from trial to trial, and may differ in length."""
    if not done:
        return None
    draw = min(run.plan.draw for run, _ in done)
    runs = [records for run, records in done if run.plan.draw == draw]
    points = list(zip(*(records for records in runs if len(records) == len(runs[0])), strict=True))
    points = points[:: -(1 + len(points) // MAX_CURVE_POINTS)][::-1]
    curves: dict[str, Any] = {"draw": draw, "steps": [point[0]["step"] for point in points]}
    for split in ("train", "test"):
        curves[split] = {
            metric: [_mean_percent(record["metrics"][split].get(metric) for record in point) for point in points]
            for metric in METRICS
            if metric in points[0][0]["metrics"].get(split, {})
        }
    return curves


def _group_map(score: Score) -> list[list[float | None]] | None:
    maps = [choice.record["metrics"]["test"].get("group_acc") for _, choice in score.chosen.values()]
    if not maps or not all(maps) or len(maps[0]) * len(maps[0][0]) > MAX_MAP_SQUARES:
        return None
    return [[_mean_percent(square) for square in zip(*rows, strict=True)] for rows in zip(*maps, strict=True)]


def _search(cell: Cell, done: Finished, select_by: str) -> dict[str, Any] | None:
    """Each run's searched values and its best validation scores, so that reading them tunes nothing on test data."""
    if len({run.plan.draw for run, _ in done}) < 2:
        return None
    hparams = [run.hparams() for run, _ in done]
    names = cell.searched or hparams[0]  # runs from elsewhere do not say what they searched
    values = {name: [_short(values.get(name)) for values in hparams] for name in names}
    scores = {}
    for rule, split in (("test_val", "val"), ("train_val", "train_val")):
        choices = [select(rule, [Draw(0, records)], select_by) for _, records in done]
        if all(choices):
            found = [choice.record["metrics"][split] for choice in choices if choice]
            scores[split] = {m: [_mean_percent([one.get(m)]) for one in found] for m in METRICS if m in found[0]}
    return {"values": {name: column for name, column in values.items() if len(set(column)) > 1}, "scores": scores}


def _short(value: Any) -> float | str:
    return float(f"{value:.4g}") if isinstance(value, int | float) and not isinstance(value, bool) else as_text(value)
