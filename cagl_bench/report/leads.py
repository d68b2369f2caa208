"""Who leads each column, and which of its rivals are within the noise."""

from dataclasses import dataclass
from typing import Any

from ..results.score_table import ScoreRow, ScoreTable
from ..results.supervision import Supervision
from .sheets import Sheet
from .significance import LEVEL, MIN_TRIALS, paired_test

TIE_MARK = "≈"
COLUMNS = ("best", "tied")


@dataclass
class Lead:
    """The contest, in one column, of the complete rows that were given the same."""

    column: str
    given: frozenset[Supervision]
    rows: list[ScoreRow]
    """The best first."""
    tied: list[ScoreRow]
    untested: list[ScoreRow]
    why_untested: str

    @property
    def leader(self) -> ScoreRow:
        return self.rows[0]

    @property
    def is_clear(self) -> bool:
        """It must beat every rival, so the tests need no correction for their number."""
        return len(self.rows) > 1 and not self.tied and not self.untested


def find_leads(table: ScoreTable) -> list[Lead]:
    contests = [(column, given, rows) for column in table.columns for given, rows in table.contests(column).items()]
    leads = []
    for column, given, rows in contests:
        best, tied, untested, reasons = table.best(column), [], [], []
        for row in rows[1:]:
            difference = paired_test(row.scores[column].by_trial, rows[0].scores[column].by_trial, table.metric.sign)
            # With unequal trials, the lower mean may even be ahead on those that both rows have.
            if row.label in best or difference.is_ahead or (difference.p or 0) > LEVEL:
                tied.append(row)
            elif difference.p is None:
                untested.append(row)
                reasons.append(difference.untested_because)
        why = "; ".join(dict.fromkeys(reasons))
        if "too few" in why:
            why += f" (a test needs {MIN_TRIALS})"
        leads.append(Lead(column, given, rows, tied, untested, why))
    return leads


class TieMarks:
    def __init__(self, table: ScoreTable) -> None:
        self.table, self.leads = table, find_leads(table)
        self.best = {column: table.best(column) for column in table.columns}
        self.tied = {
            (row.label, lead.column)
            for lead in self.leads
            for row in lead.tied
            if row.label not in self.best[lead.column]
        }

    def columns(self, row: ScoreRow, column: str) -> dict[str, Any]:
        """`tied` is empty where there was no test."""
        leads = (lead for lead in self.leads if lead.column == column)
        is_tested = any(row in lead.rows and row not in lead.untested for lead in leads)
        is_best, is_tied = row.label in self.best[column], (row.label, column) in self.tied
        return {"best": str(is_best).lower(), "tied": str(is_tied).lower() if is_tested else ""}

    def annotate(self, sheet: Sheet) -> None:
        for row, entries in zip(self.table.rows, sheet.rows, strict=True):
            for column, entry in zip(self.table.columns, entries[1:], strict=True):
                if (row.label, column) in self.tied:
                    entry.text += f" {TIE_MARK}"
        notes = []
        if any(len(lead.rows) - 1 > len(lead.untested) for lead in self.leads):
            notes.append(
                f"{TIE_MARK} marks a gap to the best that is within the noise: an uncorrected paired t-test over the "
                f"trials gives p > {LEVEL}. It does not mean equal."
            )
        untested: dict[str, dict[str, None]] = {}
        for lead in (lead for lead in self.leads if lead.untested):
            untested.setdefault(lead.why_untested, {}).update(dict.fromkeys(row.label for row in lead.untested))
        for reason, labels in untested.items():
            notes.append(f"The gap to the best is not tested for {'; '.join(labels)}: {reason}.")
        sheet.notes[:0] = notes
