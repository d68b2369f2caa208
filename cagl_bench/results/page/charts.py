"""The numbers behind the page's charts, as JSON data. The page draws them itself."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from ...plugin.fields import as_text
from ...protocol.catalogue import BUILT_IN, Metric
from ...protocol.selection import RULES, Draw, select
from ...store.plan import Cell
from ...store.run_folder import Record
from ..loading import Results, Run
from ..recorded import why_unrecorded
from ..scores import Score, View, read_states
from ..selection_effect import SELECTING_RULES
from ..tables import Table

MAX_CURVE_POINTS = 60
MAX_MAP_SQUARES = 2500
Finished = list[tuple[Run, tuple[Record, ...]]]


def chart_data(results: Results, views: Mapping[View, list[Table]]) -> list[dict[str, Any]]:
    """One item a table."""
    by_key: dict[tuple[str, ...], dict[str, Any]] = {}
    first = {table.title: table for table in next(iter(views.values()))}
    offered: dict[str, dict[str, Metric]] = {title: {} for title in first}
    usual: dict[str, str | None] = {}
    for view, tables in views.items():
        for table in tables:
            offered[table.title][table.view.metric] = table.metric
            usual[table.title] = table.view.metric if view.metric == "usual" else usual.get(table.title)
    for cell, runs in results.cells:
        states = [(run, state) for run, state in read_states(runs) if state.records and not run.plan.also_held_out]
        done, table = [(run, state.records) for run, state in states], first[cell.title]
        wanted = offered[cell.title] | {table.view.select_by: table.reading.select_by}
        metrics = {
            name: metric
            for name, metric in wanted.items()
            if not any(why_unrecorded(name, metric, cell, state) for _, state in states)
        }
        by_key[cell.key] = {
            "classes": cell.classes,
            "contexts": cell.contexts,
            "maps": {},
            "scores": {},
            "curves": _curves(done, metrics),
            "search": _search(cell, done, table.view.select_by, metrics),
        }
    for view, tables in views.items():
        for row in (row for table in tables for row in table.rows):
            for setting, cell in row.cells.items():
                score, data = row.scores[setting], by_key[cell.key]
                data["scores"][f"{view.selection} {view.metric}"] = [
                    _round(score.mean, score.digits + 1),
                    _round(score.spread(view.error), score.digits + 1),
                ]
                if view.selection not in data["maps"]:
                    data["maps"][view.selection] = _group_map(score)
    return [
        {
            "axis": _numeric_axis(table),
            "usual": usual[table.title],
            "unscaled": [name for name, metric in offered[table.title].items() if not metric.percent],
            "searched_on": {
                name: "val" if "val" in rule.splits or not rule.metrics else "train_val" for name, rule in RULES.items()
            },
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


def _round(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def _mean(values: Iterable[float | None], metric: Metric = BUILT_IN["acc"]) -> float | None:
    known = [value for value in values if value is not None]
    return round(metric.scale * statistics.fmean(known), metric.digits) if known else None


def _curves(done: Finished, metrics: Mapping[str, Metric]) -> dict[str, Any] | None:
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
            name: [_mean((record["metrics"][split].get(name) for record in point), metric) for point in points]
            for name, metric in metrics.items()
            if name in points[0][0]["metrics"].get(split, {})
        }
    return curves


def _group_map(score: Score) -> list[list[float | None]] | None:
    maps = [choice.record["metrics"]["test"].get("group_acc") for _, choice in score.chosen.values()]
    if not maps or not all(maps) or len(maps[0]) * len(maps[0][0]) > MAX_MAP_SQUARES:
        return None
    return [[_mean(square) for square in zip(*rows, strict=True)] for rows in zip(*maps, strict=True)]


def _search(cell: Cell, done: Finished, select_by: str, metrics: Mapping[str, Metric]) -> dict[str, Any] | None:
    """Each run's searched values and its best validation scores, so that reading them tunes nothing on test data."""
    if len({run.plan.draw for run, _ in done}) < 2 or select_by not in metrics:
        return None
    hparams = [run.hparams() for run, _ in done]
    names = cell.searched or hparams[0]  # runs from elsewhere do not say what they searched
    values = {name: [_short(values.get(name)) for values in hparams] for name in names}
    scores = {}
    for rule in SELECTING_RULES:
        (split,), sign = RULES[rule].splits, metrics[select_by].sign
        choices = [select(rule, [Draw(0, records)], select_by, sign) for _, records in done]
        if all(choices):
            found = [choice.record["metrics"][split] for choice in choices if choice]
            scores[split] = {n: [_mean([one.get(n)], m) for one in found] for n, m in metrics.items() if n in found[0]}
    return {"values": {name: column for name, column in values.items() if len(set(column)) > 1}, "scores": scores}


def _short(value: Any) -> float | str:
    return float(f"{value:.4g}") if isinstance(value, int | float) and not isinstance(value, bool) else as_text(value)
