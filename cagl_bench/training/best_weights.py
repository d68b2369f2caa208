"""Keeping, for each rule, the weights of the checkpoint that the tables will choose."""

from collections.abc import Callable, Sequence
from typing import Any

from ..protocol.metric_catalogue import find_metric
from ..protocol.selection import FUNCTIONS, RULES, Draw, best_of, plugin_rule
from ..store.run_folder import Record
from .scoring import Scoring

SPLIT_OF_RULE = {name: rule.splits[0] for name, rule in RULES.items() if rule.scores_checkpoints_alone}


class BestWeights:
    def __init__(self, scoring: Scoring, usual_select_by: str) -> None:
        self.select_by = scoring.select_by or usual_select_by
        self._sign = (scoring.metrics.get(self.select_by) or find_metric(self.select_by)).sign
        self._rules = {name: RULES[name] for name in SPLIT_OF_RULE}
        self._rules |= {name: rule for name, rule in RULES.items() if rule.own_score and name == scoring.selection}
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

    def restore(self, records: Sequence[Record], saved: dict[str, dict[str, Any]]) -> None:
        """The weights may have been kept under another metric, so every choice is made again."""
        self._leaders, self.by_rule = {}, saved
        self.update(records)
