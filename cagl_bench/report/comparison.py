"""`--compare`: every row of a table against a baseline."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..errors import unknown_name
from ..plugin.registry import normal_name
from ..results.score_table import ScoreRow, ScoreTable
from ..results.supervision import Supervision
from .sheets import Sheet, SheetEntry, grid
from .significance import LEVEL, MIN_TRIALS, correct_family, mean_ranks, paired_test

COLUMNS = ("baseline", "n_pairs", "difference", "ci_low", "ci_high", "p", "p_holm", "verdict", "mean_rank")


def _find_baseline(name: str, tables: Sequence[ScoreTable]) -> str:
    rows = [row for table in tables for row in table.rows]
    labels = {row.label: row.label for row in rows} | {row.stored_label: row.label for row in rows}
    matches = [name] if name in labels else [label for label in labels if normal_name(label) == normal_name(name)]
    if not matches:
        raise unknown_name("baseline row", name, labels)
    return labels[matches[0]]


class Comparison:
    def __init__(self, table: ScoreTable, baseline: str, tables: Sequence[ScoreTable]) -> None:
        self.table, self.label = table, _find_baseline(baseline, tables)
        self.baseline = next((row for row in table.rows if row.label == self.label), None)
        theirs = self.baseline.scores if self.baseline else {}
        self.differences = {
            (row.label, column): paired_test(score.by_trial, theirs[column].by_trial, table.metric.sign)
            for row in table.rows
            for column, score in row.scores.items()
            if row is not self.baseline and column in theirs and column in table.columns
        }
        correct_family(list(self.differences.values()))
        self.ranks, self.ranked_settings = _ranks(table, among_equals=True)
        self._overall_ranks, _ = _ranks(table, among_equals=False)

    def columns(self, row: ScoreRow, column: str) -> dict[str, Any]:
        values: dict[str, Any] = {"baseline": self.baseline and self.label}
        values.update(mean_rank=self._overall_ranks.get(row.label), rank_among_equals=self.ranks.get(row.label))
        if d := self.differences.get((row.label, column)):
            values.update(n_pairs=d.n, difference=d.mean, ci_low=d.low, ci_high=d.high, verdict=d.verdict)
            values.update(p=d.p, p_holm=d.p_holm)
        return values

    def sheet(self) -> Sheet:
        table, title = self.table, f"{self.table.title} against {self.label}"
        if self.baseline is None:
            return Sheet(title, f"This table has no row {self.label} to compare with.", [], [])
        measure = table.metric.heading(table.view.metric).replace(" in percent", " in points")
        caption = (
            f"Difference in test {measure}, paired by trial, with its {1 - LEVEL:.0%} confidence "
            f"interval and the Holm-corrected p of a paired t-test. Selection: {table.view.selection}."
        )
        sheet = grid(table, title, caption, self._entry)
        if self.ranks:
            sheet.header.append("mean rank")
            for row, entries in zip(table.rows, sheet.rows, strict=True):
                rank = self.ranks.get(row.label)
                entries.append(SheetEntry("" if rank is None else f"{rank:.2f}", value=rank))
        sheet.notes = self._notes()
        return sheet

    def _entry(self, row: ScoreRow, column: str) -> SheetEntry:
        if (difference := self.differences.get((row.label, column))) is None:
            return SheetEntry("baseline" if row is self.baseline else "")
        if difference.mean is None:
            return SheetEntry(difference.verdict)
        details, digits = [f"({difference.verdict})"], self.table.metric.digits
        if (p := difference.p_holm) is not None:
            shown = "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
            details = [f"[{difference.low:.{digits}f}, {difference.high:.{digits}f}]", shown, *details]
        if any(side.scores[column].is_incomplete for side in (row, self.baseline or row)):
            details.append("(incomplete)")
        return SheetEntry(f"{difference.mean:+.{digits}f}", value=difference.mean, details=details)

    def _notes(self) -> list[str]:
        notes, verdicts = [], [difference.verdict for difference in self.differences.values()]
        if n_tests := sum(difference.p is not None for difference in self.differences.values()):
            notes.append(f"Tests in Holm's correction: {n_tests}. The intervals are not corrected.")
        if "undecided" in verdicts:
            notes.append(f"Undecided: p > {LEVEL}. These trials are too few to tell; it does not mean equal.")
        if "too few trials" in verdicts:
            notes.append(f"Too few trials to decide: a test needs {MIN_TRIALS} that both rows have; raise --n_trials.")
        if self.ranks:
            settings = ", ".join(filter(None, self.ranked_settings)) or "the one setting"
            notes.append(
                f"Mean rank (1 is best, among rows with the same supervision, pretraining and draws) over: {settings}."
            )
        if unranked := [row.label for row in self.table.rows if _is_incomplete(row)]:
            notes.append(f"Not ranked, as runs are missing: {'; '.join(unranked)}.")
        return notes + self.table.mark_notes()


def _is_incomplete(row: ScoreRow) -> bool:
    return any(row.scores[setting].is_incomplete for setting in row.cells)


def _ranks(table: ScoreTable, *, among_equals: bool) -> tuple[dict[str, float], list[str]]:
    """Over the settings in which every ranked row has a score, so that none gains by missing a hard one."""
    means = {
        row.label: {
            setting: table.metric.sign * mean for setting in row.cells if (mean := row.scores[setting].mean) is not None
        }
        for row in table.rows
        if not row.about.caveat and not _is_incomplete(row)
    }
    means = {label: scores for label, scores in means.items() if scores}
    settings = [column for column in table.columns if all(column in scores for scores in means.values())]
    if len(means) < 2 or not settings:
        return {}, []
    rivals: dict[frozenset[Supervision], dict[str, list[float]]] = defaultdict(dict)
    for row in table.rows:
        if row.label in means:
            rivals[table.given(row, settings if among_equals else ())][row.label] = [
                means[row.label][setting] for setting in settings
            ]
    contests = (mean_ranks(contest) for contest in rivals.values() if len(contest) > 1)
    return {label: rank for ranks in contests for label, rank in ranks.items()}, settings
