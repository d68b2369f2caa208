"""`--selection_effect`: how much of each score is owed to model selection."""

import statistics
from collections.abc import Mapping
from typing import Any

from ..protocol.selection import RULES
from ..results.score_table import ScoreRow, ScoreTable, texts
from ..results.scores import Score
from .sheets import Sheet, SheetEntry, grid

SELECTING_RULES = tuple(name for name, rule in RULES.items() if rule.scores_checkpoints_alone)
NEEDED_RULES = ("last", *SELECTING_RULES)
COLUMNS = ("last_mean", *(f"{rule}_{what}" for rule in SELECTING_RULES for what in ("mean", "gain")))


class SelectionEffect:
    def __init__(self, by_rule: Mapping[str, ScoreTable]) -> None:
        self.table = by_rule["last"]
        self._selecting = [by_rule[rule] for rule in SELECTING_RULES if not by_rule[rule].is_empty]
        self.scores = {rule: {row.label: row.scores for row in by_rule[rule].rows} for rule in NEEDED_RULES}

    def columns(self, row: ScoreRow, column: str) -> dict[str, Any]:
        scores = {rule: self.scores[rule][row.label][column] for rule in NEEDED_RULES}
        gains = {f"{rule}_gain": _gain(scores[rule], scores["last"]) for rule in SELECTING_RULES}
        return {**{f"{rule}_mean": score.mean for rule, score in scores.items()}, **gains}

    def sheet(self) -> Sheet:
        caption = (
            f"Test {self.table.metric.heading(self.table.view.metric)} with no selection (last), then under each "
            "rule with its gain over last. "
            "The gain comes from choosing the checkpoint, and the draw where there are several."
        )
        sheet = grid(self.table, f"{self.table.title}: what selection adds", caption, self._entry)
        warnings = texts(warning for table in self._selecting for warning in table.warnings)
        sheet.notes = list(dict.fromkeys([*self.table.mark_notes(), *warnings]))
        return sheet

    def _entry(self, row: ScoreRow, column: str) -> SheetEntry:
        values = self.columns(row, column) if column in row.scores else {}
        if values.get("last_mean") is None:
            return SheetEntry("")
        counts = {rule: self.scores[rule][row.label][column].count() for rule in NEEDED_RULES}
        digits = self.table.metric.digits
        details = [
            f"{rule} {values[f'{rule}_mean']:.{digits}f} ({gain:+.{digits}f}){counts[rule]}"
            for rule in SELECTING_RULES
            if (gain := values[f"{rule}_gain"]) is not None
        ]
        return SheetEntry(
            f"last {values['last_mean']:.{digits}f}{counts['last']}", value=values["last_mean"], details=details
        )


def _gain(selected: Score, last: Score) -> float | None:
    chosen, plain = selected.by_trial, last.by_trial
    trials = sorted(chosen.keys() & plain.keys())
    return statistics.fmean(chosen[trial] - plain[trial] for trial in trials) if trials else None
