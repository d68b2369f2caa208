"""What a sweep asks its runs to record and to keep. None of it is part of a run's identity."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..code.installed import is_installed_plugin
from ..loading.run_plugins import Plugin, PluginReader
from ..protocol import metric_catalogue, selection
from ..protocol.metric_catalogue import Metric, find_metric
from ..protocol.selection import FUNCTIONS, RULES, Draw, best_of, plugin_rule
from ..store.run_folder import Record


@dataclass(frozen=True)
class Scoring:
    select_by: str = ""
    """In place of the data set's own."""
    metrics: Mapping[str, Metric] = field(default_factory=dict, hash=False)
    """Those of plugins."""
    rules: Mapping[str, selection.Sight] = field(default_factory=dict, hash=False)
    """The plugins' rules whose weights are kept."""
    selection: str = ""
    """The launch's own rule."""

    def plugins(self) -> set[Plugin]:
        metrics = {Plugin(metric_catalogue.FUNCTIONS.kind, name) for name in self.metrics}
        return metrics | {Plugin(selection.FUNCTIONS.kind, name) for name in self.rules}

    def described(self, reader: PluginReader) -> dict[str, dict[str, Any]]:
        """For a run's description. An installed package alone can change between the launch and the run."""
        described = {name: metric._asdict() for name, metric in self.metrics.items()}
        for name, metric in described.items():
            if is_installed_plugin(metric_catalogue.FUNCTIONS.get(name).__module__):
                metric["code"] = metric_catalogue.code_of(name, reader)
        return described


class BestWeights:
    """For each rule, the weights of the checkpoint that the tables will choose."""

    def __init__(self, scoring: Scoring, usual_select_by: str) -> None:
        self.select_by = scoring.select_by or usual_select_by
        self._sign = (scoring.metrics.get(self.select_by) or find_metric(self.select_by)).sign
        self._rules = {name: rule for name, rule in RULES.items() if rule.scores_checkpoints_alone}
        if (own := RULES.get(scoring.selection)) and own.contenders:
            self._rules[scoring.selection] = own._replace(candidates=own.contenders)
        self._rules |= {name: plugin_rule(name, FUNCTIONS.get(name), sight) for name, sight in scoring.rules.items()}
        self._leaders: dict[str, list[Record]] = {}
        self.by_rule: dict[str, dict[str, Any]] = {}

    def update(self, records: Sequence[Record], snapshot: Callable[[], dict[str, Any]] | None = None) -> None:
        """`snapshot` gives the weights of the last record. A rule whose choice was not kept has no entry."""
        kept = {model["step"]: model for model in self.by_rule.values()}
        self.by_rule = {}
        for name, rule in self._rules.items():
            is_duel = rule.scores_checkpoints_alone and name in self._leaders
            rivals = [*self._leaders[name], records[-1]] if is_duel else records
            if (best := best_of(rule, [Draw(0, rivals)], self.select_by, self._sign)) is None:
                continue
            score, (_, record) = best
            step, self._leaders[name] = record["step"], [record]
            if snapshot and record is records[-1] and step not in kept:
                kept[step] = snapshot()
            if step in kept:
                self.by_rule[name] = {**kept[step], "score": score, "step": step}

    def chosen(self, records: Sequence[Record], last: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """At the end, by rule. A rule with contenders may prefer the `last` weights to the best of those."""
        models = {**self.by_rule, "last": last}
        for name in (name for name in self.by_rule if self._rules[name].contenders):
            best = best_of(RULES[name], [Draw(0, records)], self.select_by, self._sign)
            models[name] = last if best and best[1].record is records[-1] else models[name]
        return models

    def restore(self, records: Sequence[Record], saved: dict[str, dict[str, Any]]) -> None:
        """The weights may have been kept under another metric, so every choice is made again."""
        self._leaders, self.by_rule = {}, saved
        self.update(records)
