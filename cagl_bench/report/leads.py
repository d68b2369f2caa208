"""Who leads each column, and which of its rivals are within the noise."""

from dataclasses import dataclass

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
            difference = paired_test(row.scores[column].gaps_to(rows[0].scores[column]), table.metric.sign)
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


def mark_ties(table: ScoreTable, sheet: Sheet) -> None:
    """In CSV, `tied` stays empty where there was no test."""
    leads, best = find_leads(table), {column: table.best(column) for column in table.columns}
    for label, column in sheet.entries:
        sheet.csv[label, column]["best"] = str(label in best[column]).lower()
    untested: dict[str, dict[str, None]] = {}
    for lead in leads:
        for row in lead.rows:
            if row in lead.untested:
                untested.setdefault(lead.why_untested, {})[row.label] = None
            elif row in lead.tied and row.label not in best[lead.column]:
                sheet.entries[row.label, lead.column].text += f" {TIE_MARK}"
                sheet.csv[row.label, lead.column]["tied"] = "true"
            else:
                sheet.csv[row.label, lead.column]["tied"] = "false"
    notes = [f"The gap to the best is not tested for {'; '.join(labels)}: {why}." for why, labels in untested.items()]
    if any(len(lead.rows) - 1 > len(lead.untested) for lead in leads):
        test = f"an uncorrected paired t-test over the trials gives p > {LEVEL}"
        notes.insert(0, f"{TIE_MARK} marks a gap to the best that is within the noise: {test}. It does not mean equal.")
    sheet.notes[:0] = notes
