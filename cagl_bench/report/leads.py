"""Who leads each column, and which of its rivals are within the noise."""

import itertools
import statistics
from dataclasses import dataclass

from ..results.score_table import ScoreRow, ScoreTable
from ..results.supervision import Supervision
from .sheets import Sheet
from .significance import LEVEL, MIN_TRIALS, TableTests, paired_test

TIE_MARK = "≈"
TIE_DEVIATIONS = 3.5
"""The 95% margin of a gap between two rows of three trials, in their standard deviations."""
COLUMNS = ("best", "tied")


@dataclass
class Lead:
    """The contest, in one column, of the complete rows that were given the same."""

    column: str
    given: frozenset[Supervision]
    rows: list[ScoreRow]
    """The best first."""
    tied: list[ScoreRow]
    """Those that the test cannot tell from the leader."""
    level: list[ScoreRow]
    """Those of them that are also close to it."""
    untested: list[ScoreRow]
    why_untested: str

    @property
    def leader(self) -> ScoreRow:
        return self.rows[0]

    @property
    def is_clear(self) -> bool:
        return len(self.rows) > 1 and not self.tied and not self.untested


def find_leads(table: ScoreTable, baseline: str | None = None) -> list[Lead]:
    contests = [(column, given, rows) for column in table.columns for given, rows in table.contests(column).items()]
    leads, tests = [], TableTests(table, baseline)
    for column, given, rows in contests:
        best, tied, untested, reasons = table.best(column), [], [], []
        gaps = {
            row: paired_test(rows[0].scores[column].gaps_to(row.scores[column]), table.metric.sign) for row in rows[1:]
        }
        for row, gap in gaps.items():
            # With unequal trials, the lower mean may even be ahead on those that both rows have.
            if gap.p is None and row.label not in best:
                untested.append(row)
                reasons.append(gap.untested_because)
            elif row.label in best or not tests.is_sure(gap, rows[0], row, column):
                tied.append(row)
        why = "; ".join(dict.fromkeys(reasons))
        if "too few" in why:
            why += f" (a test needs {MIN_TRIALS})"
        leads.append(Lead(column, given, rows, tied, _level(rows, column, tied, untested), untested, why))
    return leads


def _level(rows: list[ScoreRow], column: str, tied: list[ScoreRow], untested: list[ScoreRow]) -> list[ScoreRow]:
    """An erratic row is hard to tell from any other. So ties end at the first row that is beaten, or is far behind."""
    scores = {row: row.scores[column] for row in rows if row not in untested}
    reach = TIE_DEVIATIONS * statistics.median_low(score.spread("sample_std") or 0 for score in scores.values())
    best = scores.pop(rows[0]).mean or 0
    return list(itertools.takewhile(lambda row: row in tied and abs((scores[row].mean or 0) - best) <= reach, scores))


def mark_ties(table: ScoreTable, sheet: Sheet, baseline: str | None) -> None:
    """In CSV, `tied` stays empty where there was no test."""
    leads, best = find_leads(table, baseline), {column: table.best(column) for column in table.columns}
    for label, column in sheet.entries:
        sheet.csv[label, column]["best"] = str(label in best[column]).lower()
    untested: dict[str, dict[str, None]] = {}
    for lead in leads:
        for row in lead.rows:
            if row in lead.untested:
                untested.setdefault(lead.why_untested, {})[row.label] = None
            elif row in lead.level and row.label not in best[lead.column]:
                sheet.entries[row.label, lead.column].text += f" {TIE_MARK}"
                sheet.csv[row.label, lead.column]["tied"] = "true"
            else:
                sheet.csv[row.label, lead.column]["tied"] = "false"
    notes = [f"The gap to the best is not tested for {'; '.join(labels)}: {why}." for why, labels in untested.items()]
    if any(len(lead.rows) - 1 > len(lead.untested) for lead in leads):
        test = (
            f"a paired t-test over the trials, with Holm's correction, gives p > {LEVEL}, and no closer row is beaten"
        )
        notes.insert(
            0, f"{TIE_MARK} marks a small gap to the best that is within the noise: {test}. It does not mean equal."
        )
    sheet.notes[:0] = notes
