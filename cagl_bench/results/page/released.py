"""`chart_data` of release 0.1.0, for programs that call it. The page's own numbers come from `results.charts`."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from ...protocol.selection import METRICS, Draw, select
from ...store.plan import Cell
from ...store.run_folder import Record
from ..charts.figures import numeric_axis, settings_of
from ..charts.series import MAX_CURVE_POINTS, MAX_MAP_SQUARES, short_value
from ..loading import Results, Run
from ..scores import Score, View, read_states
from ..tables import Table

Finished = list[tuple[Run, tuple[Record, ...]]]


def chart_data(results: Results, views: Mapping[View, list[Table]]) -> list[dict[str, Any]]:
    """One item a table."""
    by_key: dict[tuple[str, ...], dict[str, Any]] = {}
    first = {table.title: table for table in next(iter(views.values()))}
    for cell, runs in results.cells:
        done = [(run, s.records) for run, s in read_states(runs) if s.name == "done" and run.plan.is_candidate]
        by_key[cell.key] = {"classes": cell.classes, "contexts": cell.contexts, "maps": {}, "scores": {}}
        by_key[cell.key].update(curves=_curves(done), search=_search(cell, done, first[cell.title].view.select_by))
    for view, tables in views.items():
        for row in (row for table in tables for row in table.rows):
            for setting, cell in row.cells.items():
                score, data = row.scores[setting], by_key[cell.key]
                pair = [None if value is None else round(value, 2) for value in (score.mean, score.spread(view.error))]
                data["scores"][f"{view.selection} {view.metric}"] = pair
                data["maps"].setdefault(view.selection, _group_map(score))
    return [
        {
            "axis": numeric_axis(table),
            "settings": settings_of(table),
            "rows": [
                {"label": row.label, "cells": [[setting, by_key[cell.key]] for setting, cell in row.cells.items()]}
                for row in table.rows
            ],
        }
        for table in first.values()
    ]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(100 * statistics.fmean(known), 1) if known else None


def _curves(done: Finished) -> dict[str, Any] | None:
    if not done:
        return None
    draw = min(run.plan.draw for run, _ in done)
    runs = [records for run, records in done if run.plan.draw == draw]
    points = list(zip(*(records for records in runs if len(records) == len(runs[0])), strict=True))
    points = points[:: -(1 + len(points) // MAX_CURVE_POINTS)][::-1]
    curves: dict[str, Any] = {"draw": draw, "steps": [point[0]["step"] for point in points]}
    for split in ("train", "test"):
        names = [name for name in METRICS if name in points[0][0]["metrics"].get(split, {})]
        curves[split] = {name: [_mean(r["metrics"][split].get(name) for r in at) for at in points] for name in names}
    return curves


def _group_map(score: Score) -> list[list[float | None]] | None:
    maps = [choice.record["metrics"]["test"].get("group_acc") for _, choice in score.chosen.values()]
    if not maps or not all(maps) or len(maps[0]) * len(maps[0][0]) > MAX_MAP_SQUARES:
        return None
    return [[_mean(square) for square in zip(*rows, strict=True)] for rows in zip(*maps, strict=True)]


def _search(cell: Cell, done: Finished, select_by: str) -> dict[str, Any] | None:
    if len({run.plan.draw for run, _ in done}) < 2:
        return None
    hparams, scores = [run.hparams() for run, _ in done], {}
    values = {name: [short_value(one.get(name)) for one in hparams] for name in cell.searched or hparams[0]}
    for rule, split in (("test_val", "val"), ("train_val", "train_val")):
        choices = [select(rule, [Draw(0, records)], select_by) for _, records in done]
        if all(choices):
            found = [choice.record["metrics"][split] for choice in choices if choice]
            scores[split] = {name: [_mean([one.get(name)]) for one in found] for name in METRICS if name in found[0]}
    return {"values": {name: column for name, column in values.items() if len(set(column)) > 1}, "scores": scores}
