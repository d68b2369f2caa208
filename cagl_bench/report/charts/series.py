"""What one cell's runs add to each chart, under any view."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ...plugin.fields import as_text
from ...protocol.metric_catalogue import Metric
from ...protocol.selection import RULES, Choice, best_of
from ...results.recorded_metrics import why_unrecorded
from ...results.scores import RunStates, Score, TableView, finished_draws
from ...store.plan import Cell, trial_of
from ...store.run_folder import Record, RunState

MAX_CURVE_POINTS = 60
MAX_MAP_SQUARES = 2500
Columns = dict[str, Any]
"""Rows of a chart's data, by field: a tuple with a value for each row, or one value for them all."""
BySlot = dict[tuple[int, int], float | None]
"""A score for each trial and draw."""
T = TypeVar("T")


@dataclass
class CellSeries:
    curves: dict[str, list[Columns]] = field(default_factory=dict)
    """By split."""
    groups: list[Columns] = field(default_factory=list)
    hparams: dict[str, tuple[str, list[Columns]]] = field(default_factory=dict)
    """By name, with the kind of axis that suits the values."""
    budget: list[Columns] = field(default_factory=list)


def selection_split(selection: str) -> str:
    """The split that stands for the rule in a chart. A search is never drawn against the test split."""
    rule = RULES[selection]
    if rule.needs_partners:
        return "train_val"
    return next((split for split in ("val", "train_val") if split in rule.splits), "train")


def spread(x: Iterable[Any], values: Iterable[Sequence[float | None]], metric: Metric) -> Columns | None:
    """At each x, the mean, least and greatest of the trials' values, which are in the table's scale.

    A point that one trial lacks is left out, so that a line never changes the trials that it is the mean of.
    """
    digits = metric.digits
    points = [
        (at, round(math.fsum(row) / len(row), digits), round(min(row), digits), round(max(row), digits), len(row))  # type: ignore
        for at, row in zip(x, values, strict=True)
        if row and None not in row
    ]
    if not points:
        return None
    return dict(zip(("x", "mean", "low", "high", "trials"), zip(*points, strict=True), strict=True))


def _values(records: Iterable[Record], split: str, name: str, metric: Metric) -> list[float | None]:
    scale, found = metric.scale, (record["metrics"].get(split, {}).get(name) for record in records)
    return [None if value is None else scale * value for value in found]


class CellReader:
    """Many views share a selection or a metric, so what depends on only one of them is worked out once."""

    def __init__(self, cell: Cell, states: RunStates) -> None:
        self.cell, self.states = cell, states
        self.draws = finished_draws(cell, states)
        self._known: dict[tuple[Any, ...], Any] = {}

    def series(self, view: TableView, score: Score) -> CellSeries:
        rule, name, metric = RULES[view.selection], view.metric, view.shown
        chosen = {trial: score.chosen[trial][1] for trial in score.values}
        splits = dict.fromkeys(["test", selection_split(view.selection), "train"])
        series = CellSeries({split: self._curves(chosen, split, name, metric) for split in splits})
        series.groups = self._once(("groups", view.selection, view.select_by), lambda: self._groups(score))
        if rule.uses_every_draw and chosen and any(len(draws) > 1 for draws in self.draws.values()):
            key = (view.selection, view.select_by, view.chooser.sign)
            bests = self._once(("bests", *key), lambda: self._bests(*key))
            usable = self._once(("usable", name), lambda: self._usable(name, metric))
            records = {slot: choice.record for slot, (_, choice) in bests.items() if slot in usable}
            test, validation = (
                dict(zip(records, _values(records.values(), split, name, metric), strict=True))
                for split in ("test", selection_split(view.selection))
            )
            winners = {trial: choice for trial, (_, choice) in score.winners.items()} if score.fresh_seeds else chosen
            if not score.stopped:  # a smaller search would have kept other draws
                series.budget = self._budget(bests, list(winners), test, metric)
            series.hparams = self._hparams(validation, winners, metric)
        return series

    def _once(self, key: tuple[Any, ...], compute: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def _curves(self, chosen: dict[int, Choice], split: str, name: str, metric: Metric) -> list[Columns]:
        """Of the runs behind the table's number. Draws may differ in length; each length gets a line of its own."""
        runs = [self.draws[trial][choice.draw].state.records for trial, choice in chosen.items()]
        by_steps = defaultdict(list)
        for records in runs or self._unfinished:
            by_steps[tuple(record["step"] for record in records)].append(records)
        parts: list[Columns] = []
        for steps, twins in sorted(by_steps.items(), key=lambda item: -item[0][-1]):
            kept = range(len(steps) - 1, -1, -math.ceil(len(steps) / MAX_CURVE_POINTS))[::-1]
            by_trial = (_values((records[k] for k in kept), split, name, metric) for records in twins)
            if line := spread([steps[k] for k in kept], zip(*by_trial, strict=True), metric):
                parts.append(line | {"part": len(parts), "unfinished": int(not runs)})
        values = _values((choice.record for choice in chosen.values()), split, name, metric)
        trials = tuple(trial for trial, value in zip(chosen, values, strict=True) if value is not None)
        if dots := spread([choice.record["step"] for choice in chosen.values()], zip(values), metric):
            draws = tuple(chosen[trial].draw for trial in trials)
            parts.append(dots | {"trial": tuple(map(trial_of, trials)), "draw": draws})
        return parts

    @functools.cached_property
    def _unfinished(self) -> list[tuple[Record, ...]]:
        """While no run has finished: what the first draw of each trial has recorded so far."""
        if any(self.draws.values()):
            return []
        found: dict[int, tuple[Record, ...]] = {}
        for run, state in sorted(self.states, key=lambda item: item[0].plan.slot):
            if state.name in ("unfinished", "paused", "failed") and not (run.stored or run.plan.also_held_out):
                found[run.plan.trial] = found.get(run.plan.trial) or run.folder.records_so_far()
        return list(filter(None, found.values()))

    def _groups(self, score: Score) -> list[Columns]:
        classes, contexts = self.cell.classes, self.cell.contexts
        if not (score.chosen and 0 < len(classes) * len(contexts) <= MAX_MAP_SQUARES):
            return []
        maps = [choice.record["metrics"]["test"].get("group_acc") for _, choice in score.chosen.values()]
        states = [self.draws[trial][choice.draw].state for trial, (_, choice) in score.chosen.items()]
        sizes: list[Any] = [state.summary.group_sizes for state in states]
        if not all(maps):
            return []
        squares = []
        for i, label in enumerate(classes):
            for j, context in enumerate(contexts):
                if trials := [k for k, table in enumerate(maps) if table[i][j] is not None]:
                    mean = round(100 * math.fsum(maps[k][i][j] for k in trials) / len(trials), 1)
                    count = round(sum(sizes[k][i][j] for k in trials) / len(trials)) if all(sizes) else None
                    squares.append((i, j, label, context, mean, count))
        names = ("i", "j", "class", "context", "mean", "count")
        return [dict(zip(names, zip(*squares, strict=True), strict=True))] if squares else []

    def _bests(self, selection: str, select_by: str, sign: int) -> dict[tuple[int, int], tuple[float, Choice]]:
        """By trial and draw: the rule's score of that run alone, and the checkpoint that earns it."""
        found = {
            (trial, number): best_of(RULES[selection], [one.draw], select_by, sign)
            for trial, draws in sorted(self.draws.items())
            for number, one in sorted(draws.items())
            if one.run.plan.is_candidate
        }
        return {slot: best for slot, best in found.items() if best}

    def _usable(self, name: str, metric: Metric) -> set[tuple[int, int]]:
        """The runs that did not record the metric with other code. One that lacks it has no value anyway."""
        return {
            (trial, number)
            for trial, draws in self.draws.items()
            for number, one in draws.items()
            if not why_unrecorded(name, metric, self.cell, RunState("done", provenance=one.state.provenance))
        }

    def _budget(self, bests: dict, trials: list[int], test: BySlot, metric: Metric) -> list[Columns]:
        """What the table would have shown with only the first 1, 2, ... draws."""
        numbers, leading, values = sorted({run.draw for run in self.cell.runs}), dict[int, Any](), []
        for number in numbers:
            for trial in trials:
                best = bests.get((trial, number))
                if best and (trial not in leading or best[0] >= leading[trial][0]):  # a tie goes to the later draw
                    leading[trial] = (best[0], test.get((trial, number)))
            values.append([leading[trial][1] if trial in leading else None for trial in trials])
        line = spread(range(1, len(numbers) + 1), values, metric)
        return [line | {"part": 0}] if line else []

    def _hparams(self, scores: BySlot, chosen: dict[int, Choice], metric: Metric) -> dict[str, tuple[str, list]]:
        found = {slot: score for slot, score in scores.items() if score is not None}
        if not (slots := tuple(found)):
            return {}
        trials, draws = zip(*slots, strict=True)
        dots = {
            "mean": tuple(round(found[slot], metric.digits) for slot in slots),
            "trial": trials,
            "draw": draws,
            "chosen": tuple(int(trial in chosen and chosen[trial].draw == draw) for trial, draw in slots),
        }
        axes = self._once(("axes", slots), lambda: self._axes(slots))
        return {name: (kind, [dots | columns]) for name, (kind, columns) in axes.items()}

    def _axes(self, slots: Sequence[tuple[int, int]]) -> dict[str, tuple[str, Columns]]:
        runs = [self._once(("hparams", t, d), self.draws[t][d].run.hparams) for t, d in slots]
        names = self.cell.searched or runs[0]  # runs from elsewhere do not say what they searched
        values = {name: tuple(short_value(run.get(name)) for run in runs) for name in names}
        return {name: _axis(column) for name, column in values.items() if len(set(column)) > 1}


def short_value(value: Any) -> float | str:
    return float(f"{value:.4g}") if isinstance(value, int | float) and not isinstance(value, bool) else as_text(value)


def _axis(values: tuple[Any, ...]) -> tuple[str, Columns]:
    if any(isinstance(value, str) for value in values):
        return "category", {"x": tuple(map(as_text, values))}
    positive = [value for value in values if value > 0]
    if min(values) < 0 or max(positive) <= 10 * min(positive):
        return "linear", {"x": values}
    if len(positive) == len(values):
        return "log", {"x": values}
    # A default of zero, as for weight decay, gets a place of its own to the left.
    zero = float(f"1e{math.floor(math.log10(min(positive))) - 1}")
    return "log_from_zero", {"x": tuple(value or zero for value in values), "zero": zero}
